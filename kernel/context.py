"""From facts to what the agent is given. Pure: the same facts always make the same context."""

import re
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from kernel.errors import redact
from kernel.facts import Excerpt, Facts, Route, Sender, Supplemental
from kernel.media import Media, describe_media
from kernel.policy import Visibility
from kernel.routing import Routing

ContextKind = Literal["history", "thread", "quote", "forwarded"]
PREVIEW_LENGTH = 40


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
    hidden: list[ContextKind] = []

    def show(kind: ContextKind, *excerpts: Excerpt | None) -> Iterator[Excerpt]:
        for excerpt in filter(None, excerpts):
            if not is_visible(visibility, kind, excerpt.sender_allowed):
                hidden.append(kind)
            elif excerpt.media:
                yield excerpt.model_copy(update={"media": _safe(excerpt.media)})
            else:
                yield excerpt

    message, media, extra = facts.message, _safe(facts.media), facts.supplemental
    history = tuple(show("history", *message.inbound_history))
    lines: list[str] = []
    if extra:
        extra = Supplemental(
            thread=tuple(show("thread", *extra.thread)),
            quote=next(show("quote", extra.quote), None),
            forwarded=next(show("forwarded", extra.forwarded), None),
        )
        lines += _section("Earlier in this thread", *extra.thread)
    lines += _section("Since your last turn", *history)
    if extra:
        lines += _section("Replying to", extra.quote)
        lines += _section("Forwarded from", extra.forwarded)
    if "forwarded" in hidden:  # Or the agent would take a stranger's words for the sender's.
        lines.append("[Forwarded from someone else]")
    where = facts.conversation
    origin = message.envelope_from or f"{facts.channel} {where.kind} {where.label or where.id}"
    lines.append(f"[Current message, {_plain(origin)}]")
    lines.append(_line(facts.sender, message.text, media, message.sender_label))

    finished = {
        "inbound_history": history,
        "body_for_agent": message.text,
        "body": "\n".join(lines) if message.body is None else message.body,
        "preview": make_preview(message.text if message.preview is None else message.preview),
    }
    for excerpt in (extra.quote, extra.forwarded) if extra else ():
        media += excerpt.media if excerpt else ()
    return Context(
        **vars(facts)
        | {
            "route": facts.route or Routing().route(facts),
            "message": message.model_copy(update=finished),
            "supplemental": extra,
            "media": media,
            "hidden": tuple(dict.fromkeys(hidden)),
        }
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
    """Only an entry's first line starts at the margin, so no text can pose as another entry."""
    return "\n    ".join(text.splitlines())


def _section(title: str, *excerpts: Excerpt | None) -> list[str]:
    lines = [format_excerpt(excerpt) for excerpt in excerpts if excerpt]
    return lines and [f"[{title}]", *lines]


def _line(
    sender: Sender | None, body: str, media: tuple[Media, ...], label: str | None = None
) -> str:
    who = "Someone"
    if sender:  # Anyone can call themselves Ada, so the id goes with the name.
        name = label or sender.display_label or sender.name or sender.username
        who = " ".join(sender.id.split())
        who = f"{_plain(name)} ({who})" if name else who
    if media:
        body = f"{body} {describe_media(media)}".lstrip()
    return f"{who}: {indent(body)}"


_STRUCTURE = re.compile(r"[][():\s]+")


def _plain(name: str) -> str:
    return _STRUCTURE.sub(" ", name).strip()


def _safe(media: tuple[Media, ...]) -> tuple[Media, ...]:
    return media and tuple(item.without_credentials() for item in media)
