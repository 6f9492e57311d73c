"""Readable keys that cannot collide, whatever characters a platform's ids hold."""

from functools import lru_cache

from kernel.facts import Conversation, Facts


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


def history_key(channel: str, account: str, where: Conversation, own: str | None = None) -> str:
    """Names a message's history window: the adapter's `own`, or else its room's or thread's."""
    if own:
        return join_key(channel, account, own)
    room = room_key(channel, account, where.id, where.kind == "direct")
    return f"{room}:{escape(where.thread_id)}" if where.thread_id else room


def thread_key(channel: str, account: str, where: Conversation, id: str | None) -> str | None:
    """Names a thread that the bot can take part in. A topic is a room, not an exchange."""
    if not id or where.is_topic:
        return None
    return f"{room_key(channel, account, where.id, where.kind == 'direct')}:{escape(id)}"


def sender_key(facts: Facts) -> str:
    """Names a sender, as one bot account knows them."""
    return join_key(facts.channel, facts.account, facts.sender.id)
