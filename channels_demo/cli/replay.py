"""`channel-kit replay`: run a recording through the real adapter and the kernel."""

from __future__ import annotations

from typing import Annotated

import typer

from channels_demo.cli import recordings as shared
from channels_demo.cli.terminal import own_stdout, printable, progress_bar, tell

FEW = 40  # So few events are listed without being asked.


def replay(
    paths: shared.Paths,
    platform: shared.Platform = None,
    bot: shared.Bot = None,
    bot_name: shared.BotName = None,
    policy: shared.PolicyFile = None,
    routing: shared.RoutingFile = None,
    agent: shared.AgentName = None,
    as_json: shared.AsJson = False,
    csv: shared.CsvFile = None,
    rows: Annotated[bool, typer.Option("--rows", help="List every event, however many.")] = False,
) -> None:
    """Show what a bot would do with recorded chat.

    Reads native events and saved API responses, exports from Slack, Telegram Desktop and
    Element, and IRC logs. Replies go to a simulator; nothing is sent anywhere.

    Exit status: 0 if it ran, 1 if a run failed (the agent raised, say), 2 if it could not start.
    """
    import asyncio

    from channels_demo import replay as api

    async def run() -> None:
        listed = rows or (not as_json and recording.has_at_most(FEW))
        with (
            shared.csv_output(csv, api.COLUMNS, [*paths, policy, routing]) as write,
            progress_bar(not ((as_json or listed) and out.isatty())) as playing.progress,
        ):
            async for row in playing:
                shared.report(row)
                if write:
                    write(row.as_dict())
                if as_json:
                    out.write(shared.to_json(row.as_json()) + "\n")
                elif listed:
                    out.write(printable(str(row)) + "\n")
        if not as_json:
            out.write("\n" * listed + "\n".join(map(printable, playing.summary.lines())) + "\n")
        elif playing.summary.skipped:
            tell(playing.summary.skipped_line())

    with own_stdout() as out:
        recording, cast = shared.prepare(paths, platform, bot, bot_name, policy)
        settings = shared.read_settings(recording, policy, routing)
        playing = api.replay(recording, cast, agent=shared.read_agent(agent), **settings)
        asyncio.run(run())
    raise typer.Exit(1 if playing.summary.failed else 0)
