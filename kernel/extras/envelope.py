"""The lines of the text that an agent reads. G8: no body or name can pose as another line."""

import re
from collections.abc import Iterable
from functools import lru_cache

from kernel.facts import Excerpt, Sender
from kernel.media import Media, describe_media

_STRUCTURE = re.compile(r"[][():\s]+")
TITLES = {
    "thread": "[Earlier in this thread]",
    "history": "[Since your last turn]",
    "quote": "[Replying to]",
    "forwarded": "[Forwarded from]",
}
WITHHELD = {
    "thread": "[Other messages in this thread are withheld by the policy]",
    "history": "[Other messages since your last turn are withheld by the policy]",
    "quote": "[Replying to a message that is withheld by the policy]",
    "forwarded": "[Its content is withheld by the policy]",
}
MAX_NAME = 100


def format_excerpt(excerpt: Excerpt) -> str:
    """One entry of an envelope."""
    return format_line(excerpt.sender, excerpt.body, excerpt.media, excerpt.unread)


def format_withheld(kind: str, excerpts: Iterable[Excerpt]) -> str:
    """What stands in for excerpts that the agent may not see."""
    if kind != "forwarded":
        return WITHHELD[kind]
    # Some platforms give a forward's words as the message itself. They must not pass for its
    # sender's, and nothing but their origin is withheld.
    has_content = any(each.body or each.media or each.unread for each in excerpts)
    note = WITHHELD[kind] if has_content else "[Their name is withheld by the policy]"
    return f"[Forwarded from someone else]\n{note}"


def indent(text: str) -> str:
    """Only an entry's first line starts at the margin, so no text can pose as an entry."""
    return "\n    ".join(text.splitlines())


def format_line(
    sender: Sender | None,
    body: str,
    media: tuple[Media, ...],
    unread: tuple[str, ...],
    label: str | None = None,
) -> str:
    if media:
        body = f"{body} {_format_media(media)}".lstrip()
    for what in unread:
        body = f"{body} <could not be read: {plain(what[:MAX_NAME])}>".lstrip()
    if sender is None:
        return f"Someone: {indent(body)}"
    name = label or sender.display_label or sender.name or sender.username
    id = " ".join(sender.id.split())
    who = f"{plain(name)} ({id})" if name else id  # Anyone can call themselves Ada.
    return f"{who}: {indent(body)}"


def _format_media(media: tuple[Media, ...]) -> str:
    """Such as `<media:image> (2 images) "plan.png", "map.png" (could not be fetched)`."""
    names = []
    for item in media:
        name = " ".join((item.name or "").replace('"', "'").split())[:MAX_NAME]
        if item.error:
            names.append(f'"{name or item.category}" (could not be fetched)')
        elif name:
            names.append(f'"{name}"')
    return f"{describe_media(media)} {', '.join(names)}".rstrip()


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Without the marks that give an envelope its structure."""
    return _STRUCTURE.sub(" ", name).strip()
