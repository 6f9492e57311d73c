"""The commands that look in on a bot's store, whether or not the bot is running."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from channels_demo.cli.serve import ConfigFile
from channels_demo.cli.terminal import fail, own_stdout, printable

if TYPE_CHECKING:
    from kernel import SqliteStore, Store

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
    _print(found.lines)
    raise typer.Exit(1 if not found.hears else 3 if found.has_trouble else 0)


def backup(config: ConfigFile, file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Copy the store to a new file, safely even while the bot runs."""

    async def work(store: SqliteStore) -> None:
        store.back_up(file)

    _with_store(config, work)
    _print([f"Copied the store to {file}"])


@pairing.command("list")
def list_pairing(config: ConfigFile) -> None:
    """List the pending requests and the approved senders."""
    from channels_demo.serve.operator import account_of, policy_id
    from kernel import Clock
    from kernel.extras.pairing import APPROVED, Pairing

    def who(key: str) -> str:
        return f"{policy_id(key)} on account {account_of(key)}"

    async def work(store: Store) -> list[str]:
        lines = []
        for each in await Pairing(store, Clock()).pending():
            until = _time(each.expires_at)
            lines.append(f"pending {each.code} {who(each.key)} until {until} {each.sender_name!r}")
        for key, at in await store.items(APPROVED):
            lines.append(f"approved {who(key)} since {_time(at)}")
        return lines or ["No requests, and no approved senders."]

    _print(_with_store(config, work))


@pairing.command()
def approve(config: ConfigFile, code: Annotated[str, typer.Argument(metavar="CODE")]) -> None:
    """Let the holder of a code send direct messages. The bot tells them so."""
    from channels_demo.serve.operator import policy_id
    from kernel import Clock
    from kernel.extras.pairing import Pairing

    async def work(store: Store) -> list[str]:
        request = await Pairing(store, Clock()).approve(code)
        return [f"Approved {policy_id(request.key)}"]

    _print(_with_store(config, work))


@pairing.command()
def revoke(config: ConfigFile, sender: Annotated[str, typer.Argument(metavar="SENDER")]) -> None:
    """Take an approval back. SENDER is an id, or as `pairing list` shows it."""
    from channels_demo.serve import operator

    async def work(store: Store) -> list[str]:
        keys = await operator.revoke(store, sender.strip())
        return [f"Revoked {operator.policy_id(key)}" for key in keys]

    _print(_with_store(config, work))


@problems.command("list")
def list_problems(
    config: ConfigFile,
    content: Annotated[bool, typer.Option("--content", help="Show payloads and texts.")] = False,
) -> None:
    """List the events that were set aside, and the sends that may not have arrived."""
    from channels_demo.serve.payloads import for_reading
    from channels_demo.serve.tables import SET_ASIDE
    from kernel.delivery.outbox import UNKNOWN_SENDS

    async def work(store: Store) -> list[str]:
        lines = []
        for key, event in await store.items(SET_ASIDE):
            lines.append(f"set-aside {key} {event.channel} {_time(event.received)} {event.error}")
            lines += [f"    {for_reading(event.payload, event.private_keys)}"] * content
        for key, send in await store.items(UNKNOWN_SENDS):
            where = f"{send.channel}:{send.account} {_time(send.at)}"
            room = f"{send.channel}:{send.conversation.id}"
            lines.append(f"unknown-send {key} {where} in {room} for {send.event_id}")
            lines += [f"    {line}" for line in send.content.split("\n")] * content
        return lines or ["No set-aside events, and no unknown sends."]

    _print(_with_store(config, work))


@problems.command()
def retry(config: ConfigFile, id: ProblemId) -> None:
    """Run a set-aside event again. If a part of its reply was sent, people see that twice."""
    from channels_demo.serve import operator

    async def work(store: Store) -> list[str]:
        event = await operator.retry(store, id.strip())
        return [f"Event {event.key} runs again as soon as {event.channel} is connected."]

    _print(_with_store(config, work))


@problems.command()
def resend(config: ConfigFile, id: ProblemId) -> None:
    """Post an unknown send again. Look in the chat first: if it did arrive, people see it twice."""
    from channels_demo.serve import operator

    async def work(store: Store) -> list[str]:
        send = await operator.resend(store, id.strip())
        return [f"It is sent again as soon as {send.channel}:{send.account} is connected."]

    _print(_with_store(config, work))


@problems.command()
def dismiss(config: ConfigFile, id: ProblemId) -> None:
    """Forget a set-aside event or an unknown send."""
    from channels_demo.serve import operator

    async def work(store: Store) -> list[str]:
        await operator.dismiss(store, id.strip())
        return [f"Dismissed {id}."]

    _print(_with_store(config, work))


def _with_store(config: Path, work: Callable[[SqliteStore], Awaitable[T]]) -> T:
    import asyncio

    from channels_demo.serve import Config
    from channels_demo.serve.operator import open_store

    async def run() -> T:
        async with open_store(Config.read(config).store_path) as store:
            return await work(store)

    try:
        return asyncio.run(run())
    except LookupError as error:
        fail(str(error))


def _print(lines: list[str]) -> None:
    with own_stdout() as out:
        out.writelines(f"{printable(line)}\n" for line in lines)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).isoformat(timespec="seconds")
