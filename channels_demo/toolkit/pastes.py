"""A person's app sends a long text as several messages, and nothing marks them as one."""

from collections.abc import Hashable

from channels_demo.toolkit.caches import Recent

MAX_WRITERS = 1000


class Pastes:
    """Apps cut only a text longer than `whole`, into parts of at least `part`, and then a rest."""

    def __init__(self, part: int, whole: int) -> None:
        self.part = part
        self.whole = whole
        self._last_part: Recent[Hashable, int] = Recent(MAX_WRITERS)

    def may_be_part(self, writer: Hashable, length: int) -> bool:
        """Ask of every message, in order. `writer` is a sender in a conversation."""
        before = self._last_part.pop(writer, 0)
        if length >= self.part:
            self._last_part.put(writer, length)
            return True
        return before + length > self.whole
