"""Readable keys that cannot collide, whatever characters a platform's ids hold."""

from kernel.facts import Conversation


def join_key(*parts: str) -> str:
    """Join parts with colons, escaping those inside a part. Case is kept: ids depend on it."""
    key = ":".join(parts)
    if "%" in key or key.count(":") >= len(parts):
        return ":".join([part.replace("%", "%25").replace(":", "%3A") for part in parts])
    return key


def place_key(channel: str, account: str, where: Conversation, thread_id: str | None) -> str:
    """Names a room, or one thread in it."""
    if where.kind == "direct":  # A platform may number people and groups alike.
        return join_key(channel, account, "direct", where.id, thread_id or "")
    if thread_id:
        return join_key(channel, account, where.id, thread_id)
    return join_key(channel, account, where.id)
