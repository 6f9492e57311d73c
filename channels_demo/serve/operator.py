"""What an operator does to a store, whether or not its bot is running.

Each action returns the lines to show. It raises `LookupError` for an id that names nothing.
"""

from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

from channels_demo.serve.payloads import for_reading
from channels_demo.serve.tables import RESENDS, RETRIES, SET_ASIDE
from kernel import Clock, SqliteStore, Store, StoreError
from kernel.delivery.outbox import UNKNOWN_SENDS
from kernel.extras.pairing import APPROVED, Pairing
from kernel.order import SEEN


def open_store(path: Path) -> SqliteStore:
    if not path.exists():
        raise StoreError(f"{path} does not exist yet; the bot makes it when it first starts")
    return SqliteStore(path, guest=True)


async def back_up(store: SqliteStore, file: Path) -> list[str]:
    store.back_up(file)
    return [f"Copied the store to {file}"]


async def list_pairing(store: Store) -> list[str]:
    lines = []
    for each in await Pairing(store, Clock()).pending():
        until = _time(each.expires_at)
        lines.append(f"pending {each.code} {_who(each.key)} until {until} {each.sender_name!r}")
    for key, at in await store.items(APPROVED):
        lines.append(f"approved {_who(key)} since {_time(at)}")
    return lines or ["No requests, and no approved senders."]


async def approve(store: Store, code: str) -> list[str]:
    request = await Pairing(store, Clock()).approve(code)
    return [f"Approved {policy_id(request.key)}"]


async def revoke(store: Store, sender: str) -> list[str]:
    """Take back the approval of a sender, given by id or as `platform:id`."""
    lines = []
    for key, _ in await store.items(APPROVED):
        if sender in (key, policy_id(key), policy_id(key).partition(":")[2]):
            await store.delete(APPROVED, key)
            lines.append(f"Revoked {policy_id(key)}")
    if not lines:
        raise LookupError(f"{sender} is not an approved sender")
    return lines


async def list_problems(store: Store, with_content: bool) -> list[str]:
    lines = []
    for key, event in await store.items(SET_ASIDE):
        lines.append(f"set-aside {key} {event.channel} {_time(event.received)} {event.error}")
        if with_content:
            lines.append(f"    {for_reading(event.payload, event.private_keys)}")
    for key, send in await store.items(UNKNOWN_SENDS):
        where = f"{send.channel}:{send.account} {_time(send.at)}"
        room = f"{send.channel}:{send.conversation.id}"
        lines.append(f"unknown-send {key} {where} in {room} for {send.event_id}")
        if with_content:
            lines += [f"    {line}" for line in send.content.split("\n")]
    return lines or ["No set-aside events, and no unknown sends."]


async def retry(store: Store, key: str) -> list[str]:
    """Hand a set-aside event back to the bot. It runs even if it had begun to answer."""
    if not (event := await store.get(SET_ASIDE, key)):
        if await store.get(UNKNOWN_SENDS, key):
            raise LookupError("that is an unknown send: if it is missing, use `problems resend`")
        raise LookupError(f"no event {key} is set aside")
    if event.claim:
        await store.delete(SEEN, event.claim)
    await store.put(RETRIES, key, event)
    await store.delete(SET_ASIDE, key)
    return [f"Event {key} runs again as soon as {event.channel} is connected."]


async def resend(store: Store, key: str) -> list[str]:
    """Have the bot post an unknown send's text again, where it was meant to go."""
    if not (send := await store.get(UNKNOWN_SENDS, key)):
        raise LookupError(f"no unknown send has the id {key}")
    if not send.content:
        raise LookupError("that was a file, and only text is kept; post it yourself")
    await store.put(RESENDS, key, send)
    return [f"It is sent again as soon as {send.channel}:{send.account} is connected."]


async def dismiss(store: Store, key: str) -> list[str]:
    """Forget a set-aside event or an unknown send."""
    if await store.get(SET_ASIDE, key):
        await store.delete(SET_ASIDE, key)
    elif await store.get(UNKNOWN_SENDS, key):
        await store.delete(UNKNOWN_SENDS, key)
    else:
        raise LookupError(f"no set-aside event or unknown send has the id {key}")
    return [f"Dismissed {key}."]


def policy_id(key: str) -> str:
    """The sender of a pairing key, as a policy spells it: `platform:id`."""
    channel, _, id = map(unquote, key.split(":"))
    return f"{channel}:{id}"


def _who(key: str) -> str:
    return f"{policy_id(key)} on account {unquote(key.split(':')[1])}"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).isoformat(timespec="seconds")
