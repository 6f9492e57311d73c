"""What an operator does to a store, whether or not its bot is running."""

from pathlib import Path
from urllib.parse import unquote

from channels_demo.serve.tables import RESENDS, RETRIES, SET_ASIDE, Stored
from kernel import SqliteStore, Store, StoreError
from kernel.delivery.outbox import UNKNOWN_SENDS, UnknownSend
from kernel.extras.pairing import APPROVED
from kernel.order import SEEN


def open_store(path: Path) -> SqliteStore:
    if not path.exists():
        raise StoreError(f"{path} does not exist yet; the bot makes it when it first starts")
    return SqliteStore(path, guest=True)


async def retry(store: Store, key: str) -> Stored:
    """Hand a set-aside event back to the bot. It runs even if it had begun to answer."""
    if not (event := await store.get(SET_ASIDE, key)):
        if await store.get(UNKNOWN_SENDS, key):
            raise LookupError("that is an unknown send: if it is missing, use `problems resend`")
        raise LookupError(f"no event {key} is set aside")
    if event.claim:
        await store.delete(SEEN, event.claim)
    await store.put(RETRIES, key, event)
    await store.delete(SET_ASIDE, key)
    return event


async def resend(store: Store, key: str) -> UnknownSend:
    """Have the bot post an unknown send's text again, where it was meant to go."""
    if not (send := await store.get(UNKNOWN_SENDS, key)):
        raise LookupError(f"no unknown send has the id {key}")
    if not send.content:
        raise LookupError("that was a file, and only text is kept; post it yourself")
    await store.put(RESENDS, key, send)
    return send


async def dismiss(store: Store, key: str) -> None:
    """Forget a set-aside event or an unknown send."""
    if await store.get(SET_ASIDE, key):
        await store.delete(SET_ASIDE, key)
    elif await store.get(UNKNOWN_SENDS, key):
        await store.delete(UNKNOWN_SENDS, key)
    else:
        raise LookupError(f"no set-aside event or unknown send has the id {key}")


async def revoke(store: Store, sender: str) -> list[str]:
    """Take back the approval of a sender, given by id or as `platform:id`."""
    keys = [key for key, _ in await store.items(APPROVED)]
    found = [
        key for key in keys if sender in (key, policy_id(key), policy_id(key).split(":", 1)[1])
    ]
    if not found:
        raise LookupError(f"{sender} is not an approved sender")
    for key in found:
        await store.delete(APPROVED, key)
    return found


def policy_id(key: str) -> str:
    """The sender of a pairing key, as a policy spells it: `platform:id`."""
    channel, _, id = key.split(":")
    return f"{unquote(channel)}:{unquote(id)}"


def account_of(key: str) -> str:
    return unquote(key.split(":")[1])
