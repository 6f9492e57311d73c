"""`channel-kit why`: what a bot did with somebody's message, and what would have changed that."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from channels_demo.cli.serve import ConfigFile
from channels_demo.cli.terminal import print_lines, tell

if TYPE_CHECKING:
    from channels_demo.serve import Incident
    from channels_demo.why import Explanation

Name = Annotated[str | None, typer.Option(metavar="ID", help="An id or a name.")]
NOTHING = (
    "No message of the last 30 days fits. If one was sent, it is still waiting or never reached"
    " the bot: see `channel-kit status`, and check that the bot is in that room."
)
TRY_THE_ID = "Or try the id in place of a name: not every platform sends the names of its rooms."


def why(
    config: ConfigFile,
    sender: Name = None,
    room: Name = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help='15:02, "2026-01-31 15:02" or a day.')
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most to show.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Explain what a bot, running or not, did with a message.

    Exit status: 0 if any message fits, 1 if none does, 2 if it could not look.
    """
    import asyncio

    from channels_demo.serve import find_incidents
    from channels_demo.why import Explanation

    found = asyncio.run(find_incidents(config, sender=sender, room=room, at=at, limit=limit))
    if not found:
        tell(f"{NOTHING} {TRY_THE_ID}" if room else NOTHING)
        raise typer.Exit(1)
    told: set[str] = set()
    for incident in found:
        explanation = Explanation(incident, policy=incident.current_policy)
        if as_json:
            print_lines([json.dumps(_as_json(incident, explanation))])
        else:
            print_lines(_as_lines(incident, explanation, told))
    if len(found) == limit:
        tell(f"There may be more than these {limit}. Narrow the search, or raise --limit.")


def _as_lines(incident: Incident, explanation: Explanation, told: set[str]) -> Iterator[str]:
    """Reasons that are in `told` are not repeated."""
    verdict, _, reasons = explanation.text(toml=True).partition("\n")
    yield incident.heading
    yield verdict
    yield from (f"Warning: {warning}" for warning in incident.warnings)
    texts = [("Message", incident.text), ("The agent was given", incident.prompt)]
    for title, text in texts + [("Reply", reply) for reply in incident.replies]:
        if text:
            yield f"{title}:"
            yield from (f"  | {line}" for line in text.split("\n"))
    yield from ["The reasons are as above."] if reasons in told else reasons.split("\n")
    told.add(reasons)
    yield ""


def _as_json(incident: Incident, explanation: Explanation) -> dict[str, Any]:
    return {
        "time": incident.time.isoformat(),
        "channel": incident.channel,
        "account": incident.account,
        "id": incident.outcome.event_id,
        "sender": incident.sender_id,
        "sender_name": incident.sender and incident.sender.name,
        "room": incident.room_id,
        "session_key": incident.session_key,
        "admission": incident.admission.kind,
        "reason": incident.admission.reason,
        "stage": incident.stage,
        "gate": incident.gate,
        "summary": incident.summary,
        "error": incident.outcome.error,
        "warnings": incident.warnings,
        "read": explanation.read,
        "note": explanation.note,
        "suggestions": [
            {"change": each.words, "scope": each.scope, "toml": each.toml}
            for each in explanation.suggestions
        ],
        "text": incident.text,
        "prompt": incident.prompt,
        "replies": incident.replies,
    }
