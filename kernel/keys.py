"""Readable keys that cannot collide, whatever characters a platform's ids hold."""

from functools import lru_cache

from kernel.facts import Conversation


def escape(part: str) -> str:
    """Hide the separator. Case is kept: ids depend on it."""
    return part.replace("%", "%25").replace(":", "%3A")


@lru_cache(maxsize=4096)  # The same accounts and rooms come up again and again.
def join_key(*parts: str) -> str:
    return ":".join(map(escape, parts))


def claim_key(channel: str, account: str, event_id: str) -> str:
    """Names an event. Its id comes last, so it needs no escaping."""
    return f"{join_key(channel, account)}:{event_id}"


@lru_cache(maxsize=4096)
def room_key(channel: str, account: str, id: str, is_direct: bool = False) -> str:
    kind = "direct" if is_direct else "group"  # Their ids may be alike.
    return f"{join_key(channel, account, kind)}:{escape(id)}"


def place_key(channel: str, account: str, where: Conversation, thread_id: str | None) -> str:
    """Names a room, or one thread in it."""
    room = room_key(channel, account, where.id, where.kind == "direct")
    return f"{room}:{escape(thread_id)}" if thread_id else room


def history_key(channel: str, account: str, where: Conversation, own: str | None = None) -> str:
    """Names a message's history window: the adapter's `own`, or else its room's or thread's."""
    if own:
        return join_key(channel, account, own)
    return place_key(channel, account, where, where.thread_id)


def thread_key(channel: str, account: str, where: Conversation, id: str | None) -> str | None:
    """Names a thread that the bot can take part in. A topic is a room, not an exchange."""
    return place_key(channel, account, where, id) if id and not where.is_topic else None


def sender_key(channel: str, account: str, id: str) -> str:
    """Names a sender, as one bot account knows them."""
    return join_key(channel, account, id)
