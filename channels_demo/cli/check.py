"""`channel-kit check` and `hunt`: try an adapter, with an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from channels_demo.cli.terminal import fail, load_platform, own_stdout, print_lines

Target = Annotated[
    str,
    typer.Argument(metavar="PLATFORM | MODULE:ADAPTER", help="An adapter, or a platform's own."),
]
OnPlatform = Annotated[
    str | None, typer.Option(metavar="P", help="A name, MODULE:PLATFORM or MODULE:SIMULATOR.")
]
Without = Annotated[
    list[str] | None,
    typer.Option(metavar="FEATURE", help="What the adapter leaves out, such as forwards."),
]


def check(
    target: Target,
    platform: OnPlatform = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="One topic or check. May be repeated.")
    ] = None,
    upto: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="Every topic as far as this one.")
    ] = None,
    without: Without = None,
) -> None:
    """Check an adapter against the faults that real bots have had.

    Exit status: 0 if no check failed, 1 if one did, 2 if it could not start.
    """
    import asyncio

    from channels_demo.checks import check_adapter

    with _trying(target, platform) as subject:
        checking = check_adapter(*subject, only=only or (), upto=upto, without=without or ())
        report = asyncio.run(checking)
    print_lines([*repr(report).split("\n")[1:], "", report.summary])
    raise typer.Exit(0 if report else 1)


def hunt(
    target: Target,
    platform: OnPlatform = None,
    stories: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many stories to play.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed, other stories.")] = 0,
    without: Without = None,
) -> None:
    """Look for a bug in made-up stories, and show the shortest that has it.

    Exit status: 0 if nothing was found, 1 if something was, 2 if it could not start.
    """
    from channels_demo.checks.hunting import STORIES, search
    from channels_demo.checks.subject import find_subject

    with _trying(target, platform) as subject:
        finding = search(find_subject(*subject, without or ()), stories or STORIES, seed)
    print_lines(repr(finding).split("\n"))
    raise typer.Exit(0 if finding else 1)


@contextmanager
def _trying(target: str, platform: str | None) -> Iterator[tuple[Any, Any]]:
    """The adapter and its platform. Meanwhile, whatever the adapter prints goes to stderr."""
    if target.endswith(".py"):
        fail(f"name the adapter in it too, and drop the .py: {Path(target).stem}:MyAdapter")
    with own_stdout():
        try:
            yield load_platform(target), load_platform(platform)
        except LookupError as error:  # A name of a check, topic or feature is unknown.
            fail(str(error))
