"""`channel-kit check`: the conformance suite, with an exit status."""

from pathlib import Path
from typing import Annotated, Any

import typer

from channels_demo.cli.terminal import fail, load_object, own_stdout, printable


def check(
    target: Annotated[
        str, typer.Argument(metavar="PLATFORM | MODULE:ADAPTER", help="The adapter to check.")
    ],
    platform: Annotated[
        str | None, typer.Option(metavar="P", help="A packaged platform, or MODULE:SIMULATOR.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="One topic or check. May be repeated.")
    ] = None,
    upto: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="Every topic as far as this one.")
    ] = None,
) -> None:
    """Check an adapter against the faults that real bots have had.

    Exit status: 0 if no check failed, 1 if one did, 2 if it could not start.
    """
    import asyncio

    from channels_demo.checks import check_adapter
    from channels_demo.platforms import adapter_class

    if target.endswith(".py"):
        fail(f"name the adapter in it too, and drop the .py: {Path(target).stem}:MyAdapter")
    with own_stdout() as out:
        try:
            adapter = load_object(target) if ":" in target else adapter_class(target)
            where: Any = load_object(platform) if platform and ":" in platform else platform
            report = asyncio.run(check_adapter(adapter, where, only=only or (), upto=upto))
        except LookupError as error:
            fail(str(error))
        for line in [*repr(report).split("\n")[1:], "", report.summary]:
            print(printable(line), file=out)
    raise typer.Exit(0 if report else 1)
