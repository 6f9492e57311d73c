"""`channel-kit replay` and `diff`: run a recording through the real adapter and the kernel."""

from pathlib import Path
from typing import Annotated

import typer

from channels_demo.cli.terminal import fail, own_stdout, printable, progress_bar, tell

Paths = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", help="Captures, exports or logs, in order; - is stdin."),
]
Platform = Annotated[
    str | None,
    typer.Option(metavar="P", help="A name or MODULE:NAME, if the files do not show it."),
]
Bot = Annotated[
    str | None, typer.Option(metavar="ID", help="Who the bot is: an id, or a participant's name.")
]
BotName = Annotated[str | None, typer.Option(metavar="NAME", help="The bot's @username.")]
PolicyFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A Policy as TOML, or a bot's config."),
]
RoutingFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A Routing as TOML.")]
AgentName = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="The agent. By default it echoes.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines, and nothing else.")]
CsvFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the rows as CSV.")]
NewFile = Annotated[Path | None, typer.Option(metavar="FILE", help="The one to compare with.")]

FEW = 40  # So few events are listed without being asked.


def replay(
    paths: Paths,
    platform: Platform = None,
    bot: Bot = None,
    bot_name: BotName = None,
    policy: PolicyFile = None,
    routing: RoutingFile = None,
    agent: AgentName = None,
    as_json: AsJson = False,
    csv: CsvFile = None,
    rows: Annotated[bool, typer.Option("--rows", help="List every event, however many.")] = False,
) -> None:
    """Show what a bot would do with recorded chat.

    Reads native events and saved API responses, exports from Slack, Telegram Desktop and
    Element, and IRC logs. Replies go to a simulator; nothing is sent anywhere.

    Exit status: 0 if it ran, 1 if a run failed (the agent raised, say), 2 if it could not start.
    """
    import asyncio

    from channels_demo import replay as api
    from channels_demo.cli import recordings

    async def run() -> None:
        listed = rows or (not as_json and recording.has_at_most(FEW))
        with (
            recordings.csv_output(csv, api.COLUMNS, [*paths, policy, routing]) as write,
            progress_bar(not ((as_json or listed) and out.isatty())) as playing.progress,
        ):
            async for row in playing:
                recordings.report(row)
                if write:
                    write(row.as_dict())
                if as_json:
                    out.write(recordings.to_json(row.as_json()) + "\n")
                elif listed:
                    out.write(printable(str(row)) + "\n")
        if not as_json:
            out.write("\n" * listed + "\n".join(map(printable, playing.summary.lines())) + "\n")
        elif playing.summary.skipped:
            tell(playing.summary.skipped_line())

    with own_stdout() as out:
        recording, cast = recordings.prepare(paths, platform, bot, bot_name, policy)
        settings = recordings.read_settings(recording, policy, routing)
        playing = api.replay(recording, cast, agent=recordings.read_agent(agent), **settings)
        asyncio.run(run())
    raise typer.Exit(1 if playing.summary.failed else 0)


def diff(
    paths: Paths,
    platform: Platform = None,
    bot: Bot = None,
    bot_name: BotName = None,
    policy: PolicyFile = None,
    new_policy: NewFile = None,
    routing: RoutingFile = None,
    new_routing: NewFile = None,
    agent: AgentName = None,
    as_json: AsJson = False,
    csv: CsvFile = None,
) -> None:
    """Show what a new policy or routing would change.

    Replays the recording twice, and lists the events whose outcome, agent or session differs.

    Exit status: 0 if nothing changed, 1 if something did or a run failed, 2 if it could not start.
    """
    if not (new_policy or new_routing):
        fail("give --new-policy FILE or --new-routing FILE to compare with")

    import asyncio

    from channels_demo import replay as api
    from channels_demo.cli import recordings

    async def run() -> int:
        changed = 0
        inputs = [*paths, policy, new_policy, routing, new_routing]
        with (
            recordings.csv_output(csv, api.CHANGE_COLUMNS, inputs) as write,
            progress_bar(not out.isatty()) as after.progress,
        ):
            async for change in api.diff(before, after, on_row=recordings.report):
                changed += 1
                if write:
                    write(change.as_dict())
                if as_json:
                    out.write(recordings.to_json(change.as_dict()) + "\n")
                else:
                    out.write(f"{printable(change.after.heading)}\n    {printable(change.why)}\n")
        return changed

    with own_stdout() as out:
        recording, cast = recordings.prepare(paths, platform, bot, bot_name, policy)
        settings = recordings.read_settings(recording, policy, routing)
        settings["agent"] = recordings.read_agent(agent)
        before = api.replay(recording, cast, **settings)
        settings |= recordings.read_settings(recording, new_policy, new_routing)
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
