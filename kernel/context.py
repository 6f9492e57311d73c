"""From facts to what the agent is given. Pure: the same facts always make the same context."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field

from kernel.errors import redact
from kernel.facts import Excerpt, Facts, Route, Sender, Supplemental
from kernel.media import Media, describe_media
from kernel.model import unchecked
from kernel.policy import Visibility
from kernel.routing import Routing

ContextKind = Literal["history", "thread", "quote", "forwarded"]
PREVIEW_LENGTH = 40
_STRUCTURE = re.compile(r"[][():\s]+")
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
    def session_key(self) -> str:
        return self.route.session_key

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
    fields = vars(facts) | {"route": facts.route or Routing().route(facts)}
    return finish_context(fields, facts.message.inbound_history, visibility)


def finish_context(
    fields: dict[str, Any], history: Sequence[Excerpt], visibility: Visibility
) -> Context:
    """The same from the fields of routed facts, which it takes over, and their history."""
    message, where, extra = fields["message"], fields["conversation"], fields["supplemental"]
    text, media = message.text, fields["media"] and _safe(fields["media"])
    lines: list[str] = []
    fields["media"], fields["hidden"] = media, ()

    def show(kind: ContextKind, excerpts: Iterable[Excerpt | None]) -> tuple[Excerpt, ...]:
        shown = []
        for each in filter(None, excerpts):
            if is_visible(visibility, kind, each.sender_allowed):
                shown.append(each._with(media=_safe(each.media)) if each.media else each)
            elif kind not in fields["hidden"]:
                fields["hidden"] += (kind,)
        if shown:
            lines.append(_TITLES[kind])
            lines.extend(map(format_excerpt, shown))
        return tuple(shown)

    thread = show("thread", extra.thread) if extra else ()
    history = show("history", history) if history else ()
    if extra:
        quote, forward = show("quote", [extra.quote]), show("forwarded", [extra.forwarded])
        if "forwarded" in fields["hidden"]:  # Or a stranger's words would pass for the sender's.
            lines.append("[Forwarded from someone else]")
        fields["media"] += tuple(item for excerpt in quote + forward for item in excerpt.media)
        fields["supplemental"] = Supplemental(
            thread=thread, quote=next(iter(quote), None), forwarded=next(iter(forward), None)
        )
    origin = message.envelope_from or f"{fields['channel']} {where.kind} {where.label or where.id}"
    lines.append(f"[Current message, {_plain(origin)}]")
    lines.append(_line(fields["sender"], text, media, message.sender_label))

    body = "\n".join(lines) if message.body is None else message.body
    fields["message"] = message._with(inbound_history=history, body_for_agent=text, body=body)
    return unchecked(Context, fields)


def make_preview(text: str) -> str:
    """The start of a text, on one line and without credentials."""
    # Redact more than is shown, so that a token is not cut down to something unrecognisable.
    start = " ".join(redact(text[: PREVIEW_LENGTH + 40]).split())
    return start[:PREVIEW_LENGTH] + ("…" if len(text) > PREVIEW_LENGTH else "")


def format_excerpt(excerpt: Excerpt) -> str:
    """One entry of an envelope."""
    return _line(excerpt.sender, excerpt.body, excerpt.media)


def indent(text: str) -> str:
    """Only an entry's first line starts at the margin, so no text can pose as another entry."""
    return "\n    ".join(text.splitlines())


def _line(
    sender: Sender | None, body: str, media: tuple[Media, ...], label: str | None = None
) -> str:
    if media:
        body = f"{body} {describe_media(media)}".lstrip()
    if sender is None:
        return f"Someone: {indent(body)}"
    name = label or sender.display_label or sender.name or sender.username
    return f"{_who(name, sender.id)}: {indent(body)}"


@lru_cache(maxsize=4096)
def _who(name: str | None, id: str) -> str:
    """Anyone can call themselves Ada, so the id goes with the name."""
    id = " ".join(id.split())
    return f"{_plain(name)} ({id})" if name else id


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    """Without the marks that give an envelope its structure."""
    return _STRUCTURE.sub(" ", name).strip()


def _safe(media: tuple[Media, ...]) -> tuple[Media, ...]:
    return tuple(item.without_credentials() for item in media)
