"""What a trial notes of each message and each turn, for the rules to judge."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from channels_demo.checks.story import Answer
from channels_demo.checks.texts import message_marks
from channels_demo.rig import Lane, Step
from channels_demo.toolkit.scene import Call, Post
from kernel import Context


class Version(NamedTuple):
    text: str
    step: Step  # The one that wrote it.


@dataclass(eq=False)
class Said:
    """A person's message, or a choice, and all that came of it."""

    post: Post  # For a press, the message that has the button.
    answer: Answer
    step: Step
    offer: Said | None = None  # For a choice, the message whose answer offered it.
    versions: list[Version] = field(default_factory=list)
    is_heard: bool = True
    lost_its_draft: bool = False
    deletion: Step | None = None
    turns: list[Turn] = field(default_factory=list)
    lanes: list[Lane] = field(default_factory=list)  # Those of its own events, redelivered too.

    @property
    def marks(self) -> set[str]:
        return {mark for version in self.versions for mark in message_marks(version.text)}

    @property
    def calls(self) -> list[Call]:
        return [call for lane in self.lanes for call in lane.calls]

    @property
    def posts(self) -> list[Post]:
        """What people can see of the bot's answer."""
        return [post for call in self.calls for post in call.posts if not post.deleted]


@dataclass(eq=False)
class Turn:
    """One run of the agent."""

    number: int
    lane: Lane
    context: Context
    time: float
    text: str = ""  # All that the agent meant to say.
    files: list[str] = field(default_factory=list)  # The names that it sent them under.
    is_cut_off: bool = False
    is_speaking: bool = True
