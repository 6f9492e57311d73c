"""The commands that look in on a bot's store, whether or not the bot is running."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from channels_demo.cli.serve import ConfigFile
from channels_demo.cli.terminal import fail, print_lines

pairing = typer.Typer(no_args_is_help=True, help="See, approve and revoke who may send DMs.")
problems = typer.Typer(no_args_is_help=True, help="See set-aside events and unknown sends.")

T = TypeVar("T")
ProblemId = Annotated[str, typer.Argument(metavar="ID", help="As `problems list` shows it.")]


def status(config: ConfigFile) -> None:
    """Say whether each channel hears, and what waits or is being retried.

    Exit status: 0 if all is well, 1 if the bot is not running or a channel does not hear, 2 if it
    could not look, 3 if events are being retried or `problems` lists any.
    """
    from channels_demo.serve.status import read_status

    found = _with_store(config, read_status)
    print_lines(found.lines)
    raise typer.Exit(1 if not found.hears else 3 if found.has_trouble else 0)


def backup(config: ConfigFile, file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Copy the store to a new file, safely even while the bot runs."""
    from channels_demo.serve import operator

    print_lines(_with_store(config, operator.back_up, file))


@pairing.command("list")
def list_pairing(config: ConfigFile) -> None:
    """List the pending requests and the approved senders."""
    from channels_demo.serve import operator

    print_lines(_with_store(config, operator.list_pairing))


@pairing.command()
def approve(config: ConfigFile, code: Annotated[str, typer.Argument(metavar="CODE")]) -> None:
    """Let the holder of a code send direct messages. The bot tells them so."""
    from channels_demo.serve import operator

    print_lines(_with_store(config, operator.approve, code))


@pairing.command()
def revoke(config: ConfigFile, sender: Annotated[str, typer.Argument(metavar="SENDER")]) -> None:
    """Take an approval back. SENDER is an id, or as `pairing list` shows it."""
    from channels_demo.serve import operator

    print_lines(_with_store(config, operator.revoke, sender.strip()))


@problems.command("list")
def list_problems(
    config: ConfigFile,
    content: Annotated[bool, typer.Option("--content", help="Show payloads and texts.")] = False,
) -> None:
    """List the events that were set aside, and the sends that may not have arrived."""
    from channels_demo.serve import operator

    print_lines(_with_store(config, operator.list_problems, content))


@problems.command()
def retry(config: ConfigFile, id: ProblemId) -> None:
    """Run a set-aside event again. If a part of its reply was sent, people see that twice."""
    from channels_demo.serve import operator

    print_lines(_with_store(config, operator.retry, id.strip()))


@problems.command()
def resend(config: ConfigFile, id: ProblemId) -> None:
    """Post an unknown send again. Look in the chat first: if it did arrive, people see it twice."""
    from channels_demo.serve import operator

    print_lines(_with_store(config, operator.resend, id.strip()))


@problems.command()
def dismiss(config: ConfigFile, id: ProblemId) -> None:
    """Forget a set-aside event or an unknown send."""
    from channels_demo.serve import operator

    print_lines(_with_store(config, operator.dismiss, id.strip()))


def _with_store(config: Path, action: Callable[..., Awaitable[T]], *arguments: object) -> T:
    import asyncio

    from channels_demo.serve import Config
    from channels_demo.serve.operator import open_store

    async def run() -> T:
        async with open_store(Config.read(config).store_path) as store:
            return await action(store, *arguments)

    try:
        return asyncio.run(run())
    except LookupError as error:
        fail(str(error))
