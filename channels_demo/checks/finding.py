"""What a hunt found: a story as a chat, the rule that it broke, and code that repeats it."""

import re
import sys
from dataclasses import dataclass
from html import escape

from channels_demo.checks.layout import FAILED, PASSED, framed, rows_as_html, rows_as_text
from channels_demo.checks.rules.rule import Fault, Rule, clip
from channels_demo.checks.story import Beat
from channels_demo.checks.subject import Subject
from channels_demo.checks.trial import Trial
from channels_demo.platforms import find_platform, platform_names
from channels_demo.toolkit.scene import Post

MAX_POSTS = 20


@dataclass(frozen=True, repr=False)
class Finding:
    """True when no rule was broken. `timeline(finding)` draws its story."""

    subject: Subject
    played: int
    trial: Trial | None = None
    broken: tuple[Rule, Fault] | None = None

    def __bool__(self) -> bool:
        return self.broken is None

    @property
    def story(self) -> list[Beat]:
        return list(self.trial.beats) if self.trial else []

    @property
    def summary(self) -> str:
        who = f"{self.subject.name} on {self.subject.platform.name}"
        if self.broken:
            return f"{who} breaks a rule: {self.broken[0].sentence}"
        stories = "1 story" if self.played == 1 else f"{self.played:,} stories"
        return f"{who}: nothing found in {stories}."

    @property
    def code(self) -> str:
        """A cell that plays the story again."""
        steps = "".join(f"    {beat!r},\n" for beat in self.story)
        kinds = {type(beat).__name__ for beat in self.story} | set(
            re.findall(r"=(Answer)\(", steps)
        )
        arguments = [self.subject.name, _source_of(self.subject), "story=story"]
        arguments += [f"without={list(self.subject.without)}"] if self.subject.without else []
        return (
            "from channels_demo.checks import hunt\n"
            f"from channels_demo.checks.story import {', '.join(sorted(kinds))}\n\n"
            f"story = [\n{steps}]\nawait hunt({', '.join(arguments)})"
        )

    @property
    def details(self) -> dict[str, str]:
        if not (self.trial and self.broken):
            return {}
        fault = self.broken[1]
        return {
            "Story": "\n".join(self.trial.scenario),
            "Happened": fault.happened,
            **({"Outcome": fault.result.summary} if fault.result else {}),
            "Usual fix": fault.fix,
            "Code": self.code,
        }

    def _posts(self) -> list[Post]:
        return list(self.trial.sim.posts.values())[-MAX_POSTS:] if self.trial else []

    def __repr__(self) -> str:
        chat = "\n".join(f"{_who(post)}: {_words(post)}" for post in self._posts())
        details = self.details
        rows = {"Story": details["Story"], "Chat": chat} | details if details else {}
        return "\n".join([self.summary, *rows_as_text(rows)])

    def _repr_html_(self) -> str:
        if self:
            return framed(PASSED, self.summary)
        chat = "".join(map(_bubble, self._posts()))
        return framed(FAILED, self.summary, chat + rows_as_html(self.details))


def _who(post: Post) -> str:
    thread = f" › {clip(post.thread.text, 16)}" if post.thread else ""
    return f"{post.author.display_name} in {post.room.name}{thread}"


def _words(post: Post) -> str:
    text = " ".join(post.text.split())
    notes = [file.name for file in post.files] + [f"[{label}]" for label in post.buttons]
    notes += ["(deleted)"] if post.deleted else ["(edited)"] if post.edits else []
    notes += ["(notified everybody)"] if post.pings_room else []
    return " ".join([text if len(text) <= 120 else f"{text[:60]} … {text[-60:]}", *notes])


def _bubble(post: Post) -> str:
    side = "margin-left:40px;background:rgba(31,111,208,0.14)"
    style = side if post.author.name == "bot" else "background:rgba(128,128,128,0.14)"
    return (
        f'<div style="margin:4px 0;{style};border-radius:8px;padding:3px 10px;max-width:560px">'
        f'<span style="opacity:0.7;font-size:12px">{escape(_who(post))}</span><br>'
        f"{escape(_words(post))}</div>"
    )


def _source_of(subject: Subject) -> str:
    """The platform as the user's code would name it."""
    platform = subject.platform
    for module in ("__main__", platform.simulator.__module__, subject.adapter.__module__):
        names = vars(sys.modules[module]) if module in sys.modules else {}
        if own := [name for name, value in names.items() if value is platform and name[0] != "_"]:
            return own[0]
    is_listed = platform.name in platform_names() and find_platform(platform.name) is platform
    return repr(platform.name) if is_listed else platform.simulator.__name__
