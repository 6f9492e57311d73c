"""Gathers a stream of text fragments into blocks that are worth a message each."""

import re

MIN_BLOCK = 1500
_PIECE = re.compile(r"[^\n]*\n|[^\n]+")
_FENCE = re.compile(r"[ \t]*(`{3,}(?![^`]*`)|~{3,})(.*)", re.DOTALL)


class Blocks:
    """Cuts only between paragraphs and outside code, so each block is sound Markdown alone."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._size = 0
        self._line: list[str] = []
        self._after_blank = False
        self._fence = ""

    @property
    def text(self) -> str:
        """The block so far."""
        return "".join(self._pieces)

    def add(self, fragment: str) -> list[str]:
        """Take more text, and return the blocks that it completes."""
        done = []
        for piece in _PIECE.findall(fragment):
            # An indented line continues the list item above it.
            new_paragraph = self._after_blank and not self._line and not piece[0].isspace()
            if new_paragraph and not self._fence and self._size >= MIN_BLOCK:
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
        self._pieces, self._line, self._size, self._fence = [], [], 0, ""
        return text

    def _end_line(self) -> None:
        line, self._line = "".join(self._line), []
        self._after_blank = line.isspace()
        if fence := _FENCE.match(line):
            if not self._fence:
                self._fence = fence[1]
            elif fence[1].startswith(self._fence) and fence[2].isspace():
                self._fence = ""
