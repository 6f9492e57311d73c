"""`channel-kit pairing` and `channel-kit problems`. They work whether or not the bot is running."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from channels_demo.cli.serve import ConfigFile
from channels_demo.cli.terminal import fail, own_stdout, printable

if TYPE_CHECKING:
    from kernel import Store

pairing = typer.Typer(no_args_is_help=True, help="See, approve and revoke who may send DMs.")
problems = typer.Typer(no_args_is_help=True, help="See set-aside events and unknown sends.")

ProblemId = Annotated[str, typer.Argument(metavar="ID", help="As `problems list` shows it.")]


@pairing.command("list")
def list_pairing(config: ConfigFile) -> None:
    """List the pending requests and the approved senders."""
    from kernel import Clock
    from kernel.extras.pairing import APPROVED, Pairing

    async def work(store: Store) -> list[str]:
        lines = [
            f"pending {each.code} {each.key} until {_time(each.expires_at)} {each.sender_name!r}"
            for each in await Pairing(store, Clock()).pending()
        ]
        lines += [f"approved {key} since {_time(at)}" for key, at in await store.items(APPROVED)]
        return lines or ["No requests, and no approved senders."]

    _with_store(config, work)


@pairing.command()
def approve(config: ConfigFile, code: Annotated[str, typer.Argument(metavar="CODE")]) -> None:
    """Let the holder of a code send direct messages."""
    from kernel import Clock
    from kernel.extras.pairing import Pairing

    async def work(store: Store) -> list[str]:
        return [f"Approved {(await Pairing(store, Clock()).approve(code)).key}."]

    _with_store(config, work)


@pairing.command()
def revoke(config: ConfigFile, sender: Annotated[str, typer.Argument(metavar="SENDER")]) -> None:
    """Take an approval back. SENDER is an id, or as `pairing list` shows it."""
    from channels_demo.serve import operator

    async def work(store: Store) -> list[str]:
        return [f"Revoked {key}." for key in await operator.revoke(store, sender.strip())]

    _with_store(config, work)


@problems.command("list")
def list_problems(
    config: ConfigFile,
    content: Annotated[bool, typer.Option("--content", help="Show payloads and texts.")] = False,
) -> None:
    """List the events that were set aside, and the sends that may not have arrived."""
    from channels_demo.serve.tables import SET_ASIDE
    from kernel.delivery.outbox import UNKNOWN_SENDS

    async def work(store: Store) -> list[str]:
        lines = []
        for key, event in await store.items(SET_ASIDE):
            lines.append(f"set-aside {key} {event.channel} {_time(event.received)} {event.error}")
            lines += [f"    {event.payload}"] * content
        for key, send in await store.items(UNKNOWN_SENDS):
            where = f"{send.channel}:{send.account} {_time(send.at)}"
            lines.append(f"unknown-send {key} {where} to {send.reply.target}, for {send.event_id}")
            lines += [f"    {line}" for line in send.content.split("\n")] * content
        return lines or ["No set-aside events, and no unknown sends."]

    _with_store(config, work)


@problems.command()
def retry(config: ConfigFile, id: ProblemId) -> None:
    """Run a set-aside event again. If a part of its reply was sent, people see that twice."""
    from channels_demo.serve import operator

    async def work(store: Store) -> list[str]:
        event = await operator.retry(store, id.strip())
        return [f"Event {event.key} runs again as soon as {event.channel} is connected."]

    _with_store(config, work)


@problems.command()
def resend(config: ConfigFile, id: ProblemId) -> None:
    """Post an unknown send again. Look in the chat first: if it did arrive, people see it twice."""
    from channels_demo.serve import operator

    async def work(store: Store) -> list[str]:
        send = await operator.resend(store, id.strip())
        return [f"It is sent again as soon as {send.channel}:{send.account} is connected."]

    _with_store(config, work)


@problems.command()
def dismiss(config: ConfigFile, id: ProblemId) -> None:
    """Forget a set-aside event or an unknown send."""
    from channels_demo.serve import operator

    async def work(store: Store) -> list[str]:
        await operator.dismiss(store, id.strip())
        return [f"Dismissed {id}."]

    _with_store(config, work)


def _with_store(config: Path, work: Callable[[Store], Awaitable[list[str]]]) -> None:
    import asyncio

    from channels_demo.serve import Config
    from kernel import SqliteStore, StoreError

    async def run() -> list[str]:
        async with SqliteStore(path, guest=True) as store:
            return await work(store)

    if not (path := Path(Config.read(config).store)).exists():
        fail(f"{path} does not exist yet; `channel-kit serve {config}` makes it")
    try:
        lines = asyncio.run(run())
    except (LookupError, StoreError) as error:
        fail(str(error))
    with own_stdout() as out:
        out.writelines(f"{printable(line)}\n" for line in lines)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).isoformat(timespec="seconds")
