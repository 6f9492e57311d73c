"""The lines of the text that an agent reads. G8: no body or name can pose as another line."""

import re
from functools import lru_cache

from kernel.extras.media import Media, describe_media
from kernel.facts import Excerpt, Sender

_STRUCTURE = re.compile(r"[][():\s]+")
TITLES = {
    "thread": "[Earlier in this thread]",
    "history": "[Since your last turn]",
    "quote": "[Replying to]",
    "forwarded": "[Forwarded from]",
}


def format_excerpt(excerpt: Excerpt) -> str:
    """One entry of an envelope."""
    return format_line(excerpt.sender, excerpt.body, excerpt.media)


def indent(text: str) -> str:
    """Only an entry's first line starts at the margin, so no text can pose as an entry."""
    return "\n    ".join(text.splitlines())


def format_line(
    sender: Sender | None, body: str, media: tuple[Media, ...], label: str | None = None
) -> str:
    if media:
        body = f"{body} {describe_media(media)}".lstrip()
    if sender is None:
        return f"Someone: {indent(body)}"
    name = label or sender.display_label or sender.name or sender.username
    id = " ".join(sender.id.split())
    who = f"{plain(name)} ({id})" if name else id  # Anyone can call themselves Ada.
    return f"{who}: {indent(body)}"


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Without the marks that give an envelope its structure."""
    return _STRUCTURE.sub(" ", name).strip()
