"""What Slack sends, as far as the adapter reads it."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta

from channels_demo.toolkit.packaged import GoneError, Json
from channels_demo.toolkit.wire import Id, Maybe, Spare, Wire
from kernel import Media, NotDispatchedError, RateLimitedError, RefusedError

# A message's id in its channel. It looks like a number, but a float would drop its last zeros.
Ts = Annotated[str, Meta(pattern=r"^[0-9]{1,12}\.[0-9]{1,9}\Z")]

# Slack broke while it worked on the call, and may have carried it out.
_IN_DOUBT = ("internal_error", "fatal_error", "request_timeout", "service_unavailable")
# These are about the token or the workspace, so the same message may be accepted later.
_MAY_PASS = (
    "not_authed", "invalid_auth", "account_inactive", "token_revoked", "token_expired",
    "not_allowed_token_type", "two_factor_setup_required", "accesslimited", "org_login_required",
    "team_added_to_org",
)  # fmt: skip


class Profile(Wire):
    """A person's or a bot's names."""

    name: str | None = None
    display_name: str | None = None
    real_name: str | None = None
    user_id: str | None = None

    @property
    def shown(self) -> str | None:
        return self.display_name or self.real_name or self.name


class File(Wire):
    id: str | None = None
    name: str | None = None
    mimetype: str | None = None
    url_private: str | None = None

    def to_media(self, message_id: str | None) -> Media:
        return Media(
            id=self.id,
            name=self.name,
            content_type=self.mimetype,
            url=self.url_private,
            message_id=message_id,
        ).without_credentials()  # In an export, the address ends in a token.


class Attachment(Wire):
    """A shared message, a link preview, a pasted table or a bot's card."""

    is_share: bool = False
    is_msg_unfurl: bool = False
    from_url: str | None = None
    author_id: str | None = None
    author_name: str | None = None
    channel_id: str | None = None
    ts: str | float | None = None
    pretext: str | None = None
    title: str | None = None
    text: str | None = None
    fallback: str | None = None
    fields: Any = None
    blocks: Any = None
    files: tuple[Spare[File], ...] = ()

    @property
    def is_message(self) -> bool:
        return self.is_share or self.is_msg_unfurl


class Block(Wire):
    type: Any = None


# What a person types is one rich_text block, which only repeats `text`.
TYPED = ((Block("rich_text"),), None, ())


class Stored(Wire):
    """A message as the Web API lists it. An odd attachment must not cost the whole message."""

    ts: Ts
    subtype: str | None = None
    user: str | None = None
    bot_id: str | None = None
    username: str | None = None
    user_profile: Profile | None = None
    bot_profile: Profile | None = None
    text: str | None = None
    thread_ts: str | None = None
    parent_user_id: str | None = None
    files: tuple[Spare[File], ...] | None = None
    file: File | None = None  # Until 2018, a message had one at most.
    attachments: tuple[Spare[Attachment], ...] | None = None
    blocks: Maybe[tuple[Spare[Block], ...]] = None

    @property
    def millis(self) -> int:
        return int(float(self.ts) * 1000)

    @property
    def thread(self) -> str | None:
        """The root's ts. A root that has replies names itself, but is in no thread."""
        return self.thread_ts if self.thread_ts and self.thread_ts != self.ts else None

    def media(self, message_id: str) -> tuple[Media, ...]:
        if not (self.files or self.file):
            return ()
        return tuple(file.to_media(message_id) for file in self.files or [self.file] if file)


class Posted(Stored):
    """A `message` event, or its `app_mention` twin. Most other events fit too, without a `ts`."""

    ts: Ts = ""
    type: str = ""
    channel: str = ""
    edited: Any = None
    deleted_ts: Any = None
    message: Any = None  # In an edit, the new version.
    previous_message: Any = None

    @property
    def deleted(self) -> Any:
        """The ts of a deleted message. One that has replies is changed into a tombstone."""
        is_tombstone = isinstance(self.message, dict) and self.message.get("subtype") == "tombstone"
        return self.message.get("ts") if is_tombstone else self.deleted_ts


class Envelope(Wire):
    """Whatever arrives: an event's wrapper, a Socket Mode frame, a click or a slash command."""

    type: str | None = None
    team_id: str | None = None
    event_id: str | None = None
    event: Maybe[Posted] = None
    payload: Envelope | None = None  # Socket Mode wraps the HTTP body once more.
    trigger_id: str | None = None
    command: str | None = None


class SlashCommand(Wire):
    command: Id
    trigger_id: Id
    user_id: Id
    channel_id: Id
    text: str = ""
    user_name: str | None = None
    team_id: str | None = None


class Cursor(Wire):
    next_cursor: str | None = None


class Page(Wire):
    """An answer from `conversations.replies`."""

    messages: tuple[Spare[Json], ...] = ()
    response_metadata: Spare[Cursor] = Cursor()


class SlackError(Exception):
    """Slack's answer does not say whether the call took effect."""


def checked(method: str, response: Json) -> Json:
    """The response if it is a success. Slack reports most failures with HTTP 200."""
    if response.get("ok") is True:
        return response
    error = response.get("error")
    if error in ("ratelimited", "rate_limited"):
        raise RateLimitedError(float(response.get("retry_after") or 1))
    if not error or error in _IN_DOUBT:
        raise SlackError(f"{method} may have failed: {error or 'the answer gives no result'}")
    scope = f" (add the scope {response['needed']})" if response.get("needed") else ""
    problem = f"Slack refused {method}: {error}{scope}"
    if error == "message_not_found":
        raise GoneError(problem)
    if error in _MAY_PASS:
        raise NotDispatchedError(problem)
    raise RefusedError(problem)
