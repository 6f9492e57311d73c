"""From facts to what the agent is given. Pure: the same facts always make the same context."""

import re
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from kernel.errors import redact
from kernel.facts import Excerpt, Facts, Route, Sender, Supplemental
from kernel.media import Media, describe_media
from kernel.policy import Visibility
from kernel.routing import Routing

ContextKind = Literal["history", "thread", "quote", "forwarded"]
PREVIEW_LENGTH = 40
_STRUCTURE = re.compile(r"[][():\s]+")
_NO_SUPPLEMENTS = Supplemental()
_UNCHANGED = Facts.model_fields.keys() - {"message", "media", "supplemental", "route"}
_TITLES = {
    "thread": "[Earlier in this thread]",
    "history": "[Since your last turn]",
    "quote": "[Replying to]",
    "forwarded": "[Forwarded from]",
}


class Context(Facts):
    """The facts as the agent may see them: routed, filtered, and wrapped in an envelope."""

    route: Route = Field(description="The agent and its session.")
    hidden: tuple[ContextKind, ...] = Field((), description="Context that the policy withheld.")

    @property
    def text(self) -> str:
        """The current message alone."""
        return self.message.text

    @property
    def prompt(self) -> str:
        """The current message with its context, ready for a model."""
        return self.message.body or ""

    @property
    def preview(self) -> str:
        """The start of the message, on one line and without credentials: all that a log may see."""
        return make_preview(self.text if self.message.preview is None else self.message.preview)

    @property
    def history(self) -> tuple[Excerpt, ...]:
        """What was said since the last turn."""
        return self.message.inbound_history

    @property
    def command(self) -> str | None:
        """The control command that the sender was allowed to give, such as `/reset`."""
        commands = self.access.commands
        allowed = commands and commands.is_command and commands.authorized
        return self.message.first_word if allowed else None


def is_visible(mode: Visibility, kind: ContextKind, sender_allowed: bool | None) -> bool:
    """A quote is special: an allowed person chose to point at it."""
    return mode == "all" or bool(sender_allowed) or (mode == "allowlist_quote" and kind == "quote")


def build_context(facts: Facts, visibility: Visibility = "allowlist_quote") -> Context:
    """Filter other people's words, strip credentials from media, and write the envelope."""
    message, where = facts.message, facts.conversation
    given = facts.supplemental or _NO_SUPPLEMENTS
    lines: list[str] = []
    hidden: list[ContextKind] = []

    def show(kind: ContextKind, excerpts: Iterable[Excerpt | None]) -> tuple[Excerpt, ...]:
        shown = []
        for each in filter(None, excerpts):
            if is_visible(visibility, kind, each.sender_allowed):
                shown.append(each.replace(media=_safe(each.media)) if each.media else each)
            elif kind not in hidden:
                hidden.append(kind)
        if shown:
            lines.extend([_TITLES[kind], *map(format_excerpt, shown)])
        return tuple(shown)

    thread = show("thread", given.thread)
    history = show("history", message.inbound_history)
    quote = next(iter(show("quote", [given.quote])), None)
    forward = next(iter(show("forwarded", [given.forwarded])), None)
    if "forwarded" in hidden:  # Without this, a stranger's words would pass for the sender's.
        lines.append("[Forwarded from someone else]")
    origin = message.envelope_from or f"{facts.channel} {where.kind} {where.label or where.id}"
    lines.append(f"[Current message, {_plain(origin)}]")
    lines.append(_line(facts.sender, message.text, facts.media, message.sender_label))

    body = "\n".join(lines) if message.body is None else message.body
    quoted_media = tuple(item for each in (quote, forward) if each for item in each.media)
    visible = facts.supplemental and Supplemental(thread=thread, quote=quote, forwarded=forward)
    return Context(
        **{name: value for name, value in vars(facts).items() if name in _UNCHANGED},
        message=message.with_(inbound_history=history, body_for_agent=message.text, body=body),
        media=_safe(facts.media) + quoted_media,
        supplemental=visible,
        route=facts.route or Routing().route(facts),
        hidden=tuple(hidden),
    )


def make_preview(text: str) -> str:
    """The start of a text, on one line and without credentials."""
    # Redact more than is shown, so that a token is not cut down to something unrecognisable.
    start = " ".join(redact(text[: PREVIEW_LENGTH + 40]).split())
    return start[:PREVIEW_LENGTH] + ("…" if len(text) > PREVIEW_LENGTH else "")


def format_excerpt(excerpt: Excerpt) -> str:
    """One entry of an envelope."""
    return _line(excerpt.sender, excerpt.body, excerpt.media)


def indent(text: str) -> str:
    """G8: only an entry's first line starts at the margin, so no text can pose as an entry."""
    return "\n    ".join(text.splitlines())


def _line(
    sender: Sender | None, body: str, media: tuple[Media, ...], label: str | None = None
) -> str:
    if media:
        body = f"{body} {describe_media(media)}".lstrip()
    if sender is None:
        return f"Someone: {indent(body)}"
    name = label or sender.display_label or sender.name or sender.username
    id = " ".join(sender.id.split())
    who = f"{_plain(name)} ({id})" if name else id  # Anyone can call themselves Ada.
    return f"{who}: {indent(body)}"


def _plain(name: str) -> str:
    """Without the marks that give an envelope its structure."""
    return _STRUCTURE.sub(" ", name).strip()


def _safe(media: tuple[Media, ...]) -> tuple[Media, ...]:
    return tuple(item.without_credentials() for item in media)
