"""What a lab's kernel remembers: its sessions, and the talk that waits for a turn."""

from channels_demo.lab.base import BaseLab
from channels_demo.lab.views import chat, look
from channels_demo.lab.views.look import Html, bdi, bold, div, muted
from channels_demo.why.text import scrub, short
from kernel import Session
from kernel.extras.envelope import format_excerpt
from kernel.keys import history_key

SHOWN = 8


async def memory(lab: BaseLab) -> Html:
    """The most recently used come first."""
    sessions: dict[str, Session] = {}
    places: dict[str, str] = {}  # By history key.
    for step in reversed(lab.steps):
        for result in step.results:
            if result.session:
                sessions.setdefault(result.session.key, result.session)
            if result.kept_in_history and (facts := result.facts):
                key = history_key(facts, result.preflight.history.key if result.preflight else None)
                places[key] = chat.place(step.post) if step.post else facts.conversation.id

    pending = []
    for key, place in list(places.items())[:SHOWN]:
        if entries := await lab.inbound.history.pending(key):
            pending.append(div(bold(f"{len(entries)} in ", bdi(place))))
            lines = (short(scrub(format_excerpt(each)), 70) for each in entries[-3:])
            pending += [div(muted(bdi(line))) for line in lines]
    turns = [
        div(bold(f"turn {each.turns} "), muted(look.breakable(each.key)))
        for each in list(sessions.values())[:SHOWN]
    ]
    return look.columns(
        _section("Pending history", pending, "Nothing waits for the next turn."),
        _section(f"Sessions ({len(sessions):,})", turns, "No turn has run yet."),
        width=280,
    )


def _section(title: str, lines: list[Html], empty: str) -> Html:
    body = div(*(lines or [muted(empty)]), style="font-size:12px;word-break:break-word")
    return look.join([look.heading(title), body])
