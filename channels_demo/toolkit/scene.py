"""The people, rooms and messages of a simulation, in words that fit any platform."""

from __future__ import annotations

import mimetypes
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]


@dataclass(eq=False)
class Person:
    name: str  # As it is written after an @.
    id: str
    display_name: str
    is_bot: bool = False


@dataclass(eq=False)
class Room:
    name: str
    id: str
    partner: Person | None = None  # In a direct conversation, whom the bot is with.


@dataclass(eq=False)
class File:
    name: str
    id: str

    @property
    def content_type(self) -> str:
        return mimetypes.guess_type(self.name)[0] or "application/octet-stream"


@dataclass(eq=False, repr=False)
class Post:
    """A message as people in the room see it."""

    id: str
    room: Room
    author: Person
    text: str
    time: float
    thread: Post | None = None  # The thread's root.
    reply_to: Post | None = None
    forwarded_from: Person | None = None
    files: list[File] = field(default_factory=list)
    buttons: dict[str, str] = field(default_factory=dict)  # Each label, and the value it sends.
    pings_room: bool = False  # It notified everybody.
    edits: int = 0
    deleted: bool = False
    events: list[Any] = field(default_factory=list)  # What the platform sends the bot about it.

    def __repr__(self) -> str:
        where = self.room.name + (f" › {self.thread.id}" if self.thread else "")
        return f"<Post {where} {self.author.name}: {self.text[:60]!r}>"


class Effect(NamedTuple):
    """Something that people saw the bot do. A post's text may change later, and this one stays."""

    kind: Literal["post", "edit", "delete", "typing"]
    room: Room
    thread: Post | None
    post: Post | None = None
    text: str = ""


@dataclass(eq=False)
class Call:
    """One call to the platform's API."""

    method: str
    body: dict[str, Any]
    time: float = field(repr=False)
    response: dict[str, Any] | None = field(default=None, repr=False)  # None: it got no answer.
    failure: str | None = field(default=None, repr=False)  # How the simulator made it fail.
    effects: list[Effect] = field(default_factory=list, repr=False)

    @property
    def posts(self) -> list[Post]:
        """The messages that it created."""
        return [each.post for each in self.effects if each.post and each.kind == "post"]
