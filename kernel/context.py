"""From facts to what the agent is given. Pure: the same facts always make the same context."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from kernel.extras.envelope import TITLES, format_excerpt, format_line, format_withheld, plain
from kernel.extras.offer import Offer
from kernel.extras.safe_text import make_preview
from kernel.facts import Excerpt, Facts, Route, Supplemental
from kernel.media import Media
from kernel.policy import Visibility
from kernel.routing import Routing

ContextKind = Literal["history", "thread", "quote", "forwarded"]
_NO_SUPPLEMENTS = Supplemental()
_UNCHANGED = Facts.model_fields.keys() - {"message", "media", "supplemental", "route"}


class Context(Facts):
    """The facts as the agent may see them: routed, filtered, and wrapped in an envelope."""

    route: Route = Field(description="The agent and its session.")
    hidden: tuple[ContextKind, ...] = Field((), description="Context that the policy withheld.")
    offer: Offer | None = Field(None, description="The choices that this message answers.")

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
    def choice(self) -> str | None:
        """The label that was chosen, if this message answers a payload's `choices`."""
        return self.offer.choice if self.offer else None

    @property
    def command(self) -> str | None:
        """The control command that the sender was allowed to give, such as `/reset`."""
        commands = self.access.commands
        allowed = commands and commands.is_command and commands.authorized
        return self.message.first_word if allowed else None


def is_visible(mode: Visibility, kind: ContextKind, sender_allowed: bool | None) -> bool:
    """A quote is special: an allowed person chose to point at it."""
    return mode == "all" or bool(sender_allowed) or (mode == "allowlist_quote" and kind == "quote")


def may_see(mode: Visibility, kind: ContextKind, excerpt: Excerpt) -> bool:
    return is_visible(mode, "quote" if excerpt.is_quoted else kind, excerpt.sender_allowed)


def build_context(
    facts: Facts, visibility: Visibility = "allowlist_quote", offer: Offer | None = None
) -> Context:
    """G8: filter other people's words, strip credentials from media, and write the envelope."""
    message = facts.message
    where = facts.conversation
    given = facts.supplemental or _NO_SUPPLEMENTS
    lines: list[str] = []
    hidden: list[ContextKind] = []

    def show(kind: ContextKind, excerpts: Sequence[Excerpt]) -> tuple[Excerpt, ...]:
        shown = []
        for each in excerpts:
            if may_see(visibility, kind, each):
                shown.append(each.replace(media=_safe(each.media)) if each.media else each)
            elif kind not in hidden:
                hidden.append(kind)
        if shown:
            lines.extend([TITLES[kind], *map(format_excerpt, shown)])
        if kind in hidden:
            lines.append(format_withheld(kind, excerpts))
        return tuple(shown)

    thread = given.thread and show("thread", given.thread)
    history = message.inbound_history and show("history", message.inbound_history)
    quote = given.quote and next(iter(show("quote", [given.quote])), None)
    forward = given.forwarded and next(iter(show("forwarded", [given.forwarded])), None)
    origin = message.envelope_from or f"{facts.channel} {where.kind} {where.label or where.id}"
    lines.append(f"[Current message, {plain(origin)}]")
    label = message.sender_label
    lines.append(format_line(facts.sender, message.text, facts.media, message.unread, label))

    body = "\n".join(lines) if message.body is None else message.body
    quoted = (quote, forward, *(each for each in thread if each.is_quoted))
    quoted_media = tuple(item for each in quoted if each for item in each.media)
    visible = facts.supplemental and Supplemental(thread=thread, quote=quote, forwarded=forward)
    return Context(
        **{name: value for name, value in vars(facts).items() if name in _UNCHANGED},
        message=message.copy_with(inbound_history=history, body_for_agent=message.text, body=body),
        media=_safe(facts.media) + quoted_media,
        supplemental=visible,
        route=facts.route or Routing().route(facts),
        hidden=tuple(hidden),
        offer=offer,
    )


def _safe(media: tuple[Media, ...]) -> tuple[Media, ...]:
    return tuple(item.without_credentials() for item in media)
