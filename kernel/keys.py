"""G7: readable keys that cannot collide, whatever characters a platform's ids hold."""

from functools import lru_cache

from kernel.facts import Facts


@lru_cache(maxsize=4096)
def join_key(*parts: str) -> str:
    """The separator is escaped within each part. Case is kept, because ids depend on it."""
    return ":".join([part.replace("%", "%25").replace(":", "%3A") for part in parts])


def claim_key(channel: str, account: str, event_id: str) -> str:
    """Names an event. Its id comes last, so it needs no escaping."""
    return f"{join_key(channel, account)}:{event_id}"


def history_key(facts: Facts, own: str | None = None) -> str:
    """Names a message's history window: the adapter's `own`, or else its room's or thread's."""
    if own:
        return join_key(facts.channel, facts.account, own)
    return _place_key(facts, facts.conversation.thread_id)


def thread_key(facts: Facts, thread_id: str | None) -> str | None:
    """Names a thread that the bot can take part in. A topic is a room, not such a thread."""
    return _place_key(facts, thread_id) if thread_id and not facts.conversation.is_topic else None


def _place_key(facts: Facts, thread_id: str | None) -> str:
    kind = "direct" if facts.conversation.kind == "direct" else "group"  # Their ids may be alike.
    room = join_key(facts.channel, facts.account, kind, facts.conversation.id)
    return f"{room}:{join_key(thread_id)}" if thread_id else room
