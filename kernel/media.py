"""Attachments, as one ordered list: an attachment's position is its identity."""

import mimetypes
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import PurePath
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from kernel.extras.safe_text import redact
from kernel.model import Model

MediaKind = Literal["image", "video", "audio", "document", "sticker", "unknown"]


class Media(Model):
    """One attachment. Until it is downloaded, its kind alone is enough."""

    kind: MediaKind | None = Field(None, description="What it is, if the platform says.")
    content_type: str | None = Field(None, description="Its MIME type.")
    name: str | None = Field(None, description="Its file name.")
    id: str | None = Field(None, description="The platform's handle for the file.")
    path: str | None = Field(None, description="A local copy.")
    url: str | None = Field(None, repr=False, description="Where it lives; agents get no token.")
    message_id: str | None = Field(None, description="The message that carried it.")
    transcribed: bool = Field(False, description="Its speech is already in the message text.")
    workspace_dir: str | None = Field(None, description="The folder that it was staged in.")
    error: str | None = Field(None, description="Why it could not be fetched.")

    @property
    def category(self) -> MediaKind:
        """The stated kind, else what the MIME type, the URL or the path suggests."""
        if self.kind and self.kind != "unknown":
            return self.kind
        address = (self.url or "").partition("#")[0].partition("?")[0]
        for mime in (self.content_type, _mime_of(address), _mime_of(self.path or "")):
            if kind := _KINDS.get((mime or "").strip().lower().partition("/")[0]):
                return kind
        return "unknown"

    def without_credentials(self) -> "Media":
        """A copy whose URL has no password, query or token in it."""
        if self.url is None:
            return self
        try:
            parts = urlsplit(self.url)
        except ValueError:
            return self.replace(url=None)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="")
        folders = _FILE_NAME.sub("", bare.path)  # People's file names may look like secrets.
        return self.replace(url=bare.geturl() if redact(folders) == folders else None)


_KINDS: dict[str, MediaKind] = {
    "image": "image",
    "video": "video",
    "audio": "audio",
    "text": "document",
    "application": "document",
}
_FILE_NAME = re.compile(r"/[^/:]+\.[A-Za-z0-9]{1,5}$")
_KEPT = {"name", "message_id", "error"}
_PLURALS = {"document": "files", "audio": "audio attachments"}


@cache
def _types() -> dict[str, str]:
    # Python's own table, not the machine's, so that the answer is the same everywhere.
    newer = {".ogg": "audio/ogg", ".m4a": "audio/mp4", ".webp": "image/webp", ".md": "text/plain"}
    return mimetypes.MimeTypes().types_map[True] | newer


def _mime_of(name: str) -> str | None:
    return _types().get(PurePath(name).suffix.lower()) if name else None


def to_media(items: Iterable[Media | Mapping[str, Any]], **defaults: Any) -> tuple[Media, ...]:
    """Attachment records as facts, in order. `defaults` fill in what a record leaves out."""
    records = (item.model_dump() if isinstance(item, Media) else item for item in items)
    return tuple(
        Media(**defaults | {name: value for name, value in record.items() if value})
        for record in records
    )


def describe_media(media: Sequence[Media]) -> str:
    """Stand-in text, such as `<media:image> (2 images)`, for places that can hold only text."""
    kinds = {item.category for item in media}
    if not kinds:
        return ""
    kind = "attachment" if "unknown" in kinds else kinds.pop() if len(kinds) == 1 else "document"
    count = f" ({len(media)} {_PLURALS.get(kind, kind + 's')})" if len(media) > 1 else ""
    return f"<media:{kind}>{count}"


def keep_few_images(media: Sequence[Media], limit: int) -> tuple[Media, ...]:
    """Only the first few local images keep their file. The others keep their kind and name."""
    kept = []
    for item in media:
        if limit and item.category == "image" and item.path and _is_readable(item.path):
            kept.append(item.replace(url=None))
            limit -= 1
        else:
            kept.append(Media(kind=item.category, **item.model_dump(include=_KEPT)))
    return tuple(kept)


def _is_readable(path: str) -> bool:
    # `Path.is_file` would raise for a name that is too long.
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113
