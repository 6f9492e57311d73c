"""`channel-kit diff`: what a change of policy or routing does to a recording."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from channels_demo.cli import recordings as shared
from channels_demo.cli.terminal import fail, own_stdout, printable, progress_bar, tell

NewFile = Annotated[Path | None, typer.Option(metavar="FILE", help="The one to compare with.")]


def diff(
    paths: shared.Paths,
    platform: shared.Platform = None,
    bot: shared.Bot = None,
    bot_name: shared.BotName = None,
    policy: shared.PolicyFile = None,
    new_policy: NewFile = None,
    routing: shared.RoutingFile = None,
    new_routing: NewFile = None,
    agent: shared.AgentName = None,
    as_json: shared.AsJson = False,
    csv: shared.CsvFile = None,
) -> None:
    """Show what a new policy or routing would change.

    Replays the recording twice, and lists the events whose outcome, agent or session differs.

    Exit status: 0 if nothing changed, 1 if something did or a run failed, 2 if it could not start.
    """
    if not (new_policy or new_routing):
        fail("give --new-policy FILE or --new-routing FILE to compare with")

    import asyncio

    from channels_demo import replay as api

    async def run() -> int:
        changed = 0
        inputs = [*paths, policy, new_policy, routing, new_routing]
        with (
            shared.csv_output(csv, api.CHANGE_COLUMNS, inputs) as write,
            progress_bar(not out.isatty()) as after.progress,
        ):
            async for change in api.diff(before, after, on_row=shared.report):
                changed += 1
                if write:
                    write(change.as_dict())
                if as_json:
                    out.write(shared.to_json(change.as_dict()) + "\n")
                else:
                    out.write(f"{printable(change.after.heading)}\n    {printable(change.why)}\n")
        return changed

    with own_stdout() as out:
        recording, cast = shared.prepare(paths, platform, bot, bot_name, policy)
        settings = shared.read_settings(recording, policy, routing)
        settings["agent"] = shared.read_agent(agent)
        before = api.replay(recording, cast, **settings)
        settings |= shared.read_settings(recording, new_policy, new_routing)
        after = api.replay(recording, cast, **settings)
        changed = asyncio.run(run())

        old = before.summary
        new = after.summary
        total = f"{changed:,} of {new.events:,} events changed. "
        total += f"Agent turns: {old.turns:,} before, {new.turns:,} after."
        if new.skipped:
            tell(new.skipped_line())
        print(total, file=None if as_json else out)
    raise typer.Exit(1 if changed or old.failed or new.failed else 0)
