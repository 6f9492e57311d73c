"""A person's app sends a long text as several messages, and nothing marks them as one."""

from collections.abc import Hashable

from channels_demo.toolkit.caches import Recent

MAX_WRITERS = 1000


class Pastes:
    """Finds the messages to debounce: a long one, and the next from the same writer."""

    def __init__(self) -> None:
        self._unfinished: Recent[Hashable, bool] = Recent(MAX_WRITERS)

    def may_be_part(self, writer: Hashable, is_long: bool) -> bool:
        """Ask for every message, in order. `writer` is a sender in a conversation."""
        follows_long = self._unfinished.pop(writer, False)
        if is_long:
            self._unfinished.put(writer, True)
        return is_long or follows_long
