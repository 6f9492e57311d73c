"""Reading an agent's stream, and gathering its text into blocks that are worth a message each."""

import re
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterator
from typing import Any

from kernel.delivery.contract import Payload
from kernel.errors import wrong_return

MIN_BLOCK = 1500
_PIECE = re.compile(r"[^\n]*\n|[^\n]+")
_ITEM = re.compile(r" {0,3}(?:[-+*]|(\d{1,9})[.)]) {1,4}(?=\S)")
# A fence may open on the line of a list's marker.
_FENCE = re.compile(r"((?: *(?:[-+*]|\d{1,9}[.)]) )* *)(`{3,}(?![^`]*`)|~{3,})(.*)", re.DOTALL)


class Blocks:
    """Cuts only between paragraphs and outside code, so each block is sound Markdown alone."""

    def __init__(self, min_size: float = MIN_BLOCK) -> None:
        self._min_size = min_size
        self._after_blank = False
        self._start_block()

    def _start_block(self) -> None:
        self._pieces: list[str] = []
        self._size = 0
        self._line: list[str] = []
        self._fence = ""
        self._fence_column = 0
        self._margin = 0  # Where the text of the current list item starts; 0 outside a list.
        self._number = ""  # That item's, as written.

    @property
    def text(self) -> str:
        """The block so far."""
        return "".join(self._pieces)

    @property
    def is_in_code(self) -> bool:
        """Is the current line fenced, or indented as code is?"""
        start = "".join(piece[:4] for piece in self._line[:4]).expandtabs(4)
        return bool(self._fence) or start.startswith(" " * (self._margin + 4))

    def add(self, fragment: str) -> list[str]:
        """Take more text, and return the blocks that it completes."""
        done = []
        for piece in _PIECE.findall(fragment):
            # An indented line continues the list item above it.
            new_paragraph = self._after_blank and not self._line and not piece[0].isspace()
            # A list written "1. 1. 1." can be counted only in one piece.
            may_cut = new_paragraph and not self._number.startswith(piece[0])
            if may_cut and not self._fence and self._size >= self._min_size:
                done.append(self.flush())
            self._pieces.append(piece)
            self._line.append(piece)
            self._size += len(piece)
            if piece.endswith("\n"):
                self._end_line()
        return done

    def flush(self) -> str:
        """End the block here."""
        text = self.text.rstrip()
        self._start_block()
        return text

    def _end_line(self) -> None:
        line = "".join(self._line).expandtabs(4)
        after_blank = self._after_blank
        self._line = []
        self._after_blank = line.isspace()
        if self._after_blank:
            return
        indent = len(line) - len(line.lstrip(" "))
        fence = _FENCE.match(line)
        if indent < self._margin and (self._fence or fence or after_blank or _ITEM.match(line)):
            self._margin = 0
            self._number = self._fence = ""  # An item's code ends with the item.
        if self._fence:
            is_bare = fence and fence[3].isspace() and len(fence[1]) == indent
            if is_bare and indent < self._fence_column + 4 and self._fence in line:
                self._fence = ""
            return
        if not self._margin and (item := _ITEM.match(line)):
            self._margin = item.end()
            self._number = item[1] or ""
        if fence and (self._margin or indent < 4):  # Deeper, it is a line of indented code.
            self._fence = fence[2]
            self._fence_column = len(fence[1]) if self._margin else 0


async def each_item(stream: Any) -> AsyncGenerator[str | Payload, None]:
    """A plain or async stream as an async one. Closing it runs the agent's own clean-up."""
    items = aiter(stream) if isinstance(stream, AsyncIterable) else _as_async(stream)
    try:
        async for item in items:
            if isinstance(item, str | Payload):
                yield item
            elif item is not None:
                raise wrong_return("agent", item, "text or a Payload from each yield")
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()
        if isinstance(stream, Generator):
            stream.close()


async def _as_async(stream: Iterator[Any]) -> AsyncGenerator[Any, None]:
    for item in stream:
        yield item
