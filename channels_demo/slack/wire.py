"""What Slack sends, as far as the adapter reads it, and what sort of event each payload is."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import to_json

from channels_demo.slack.markup import (
    escape,
    files_in,
    from_blocks,
    from_card,
    join_once,
    link,
    with_blocks,
)
from channels_demo.toolkit import events as sorts
from channels_demo.toolkit.api import GoneError, InDoubtError, Json
from channels_demo.toolkit.parsing import Id, Maybe, Spare, Wire, at, parsed
from kernel import EventClass, Media, NotDispatchedError, RateLimitedError, RefusedError, is_button

# A message's id in its channel. It looks like a number, but a float would drop its last zeros.
Ts = Annotated[str, Field(pattern=r"^[0-9]{1,12}\.[0-9]{1,9}$")]

# Slack announces joins, topics and pins as messages too. Only these subtypes are somebody talking.
TALK = {
    "", "bot_message", "file_share", "me_message", "thread_broadcast",
    "file_comment", "file_mention", "reply_broadcast",  # Slack has retired these.
}  # fmt: skip
_NEWS = re.compile(
    r"(?:app|assistant|bot|channel|ekm|file|group|huddle|im|member|message|pin|pinned|reminder"
    r"|subteam|team|tokens|unpinned|user)_|tombstone"
)
_MESSAGES = ("message", "app_mention")
_NOTICES = ("app_rate_limited", "hello", "disconnect")
_CLICKS = ("block_", "view_", "dialog_", "interactive_message", "message_action", "shortcut")
# These blocks may well have no words. Any other that gives none could not be read.
_WORDLESS = ("divider", "rich_text", "actions", "context", "context_actions", "section")
_SHARE_FLAGS = ("is_share", "is_msg_unfurl", "is_reply_unfurl", "is_thread_root_unfurl")
_CARD_FIELDS = {"pretext", "title", "title_link", "fields", "actions", "image_url"}
# The preview of a link has these if it is from an app or from Slack itself, and not from the web.
_OWN_PREVIEW = ("is_app_unfurl", "files", "filename", "list_record")
_NO_FILE = {
    "tombstone": "the file was deleted",
    "hidden_by_limit": "the workspace's plan hides the file",
    "external": "the file is kept outside Slack",
    "access_denied": "the bot may not see the file",
    "not_visible": "the bot may not see the file",
    "file_not_found": "Slack cannot find the file",
}

DEAD_TOKEN = ("not_authed", "invalid_auth", "account_inactive", "token_revoked", "token_expired")
# These are about the token or the workspace, so the same message may be accepted later.
_MAY_PASS = (
    *DEAD_TOKEN, "not_allowed_token_type", "two_factor_setup_required", "accesslimited",
    "org_login_required", "team_added_to_org",
)  # fmt: skip
# Slack broke while it worked on the call, and may have carried it out.
_IN_DOUBT = ("internal_error", "fatal_error", "request_timeout", "service_unavailable")


class Profile(Wire):
    """A person's or a bot's names."""

    name: str | None = None
    display_name: str | None = None
    real_name: str | None = None
    user_id: str | None = None

    @property
    def shown(self) -> str | None:
        return self.display_name or self.real_name or self.name


class User(Wire):
    """An answer from `users.info`."""

    name: str | None = None
    is_bot: bool
    profile: Profile = Profile()


class File(Wire):
    """In a channel that is shared with another organisation, it has little more than its id."""

    id: Maybe[str] = None
    name: Maybe[str] = at("name", "filename")
    title: Maybe[str] = None
    mimetype: Maybe[str] = None
    mode: Maybe[str] = None
    file_access: Maybe[str] = None
    url_private: Maybe[str] = at("url_private", "url")
    url_private_download: Maybe[str] = None  # For a PDF, the other one leads off Slack's hosts.
    external_url: Maybe[str] = None
    words: Maybe[str] = at("plain_text", "transcription/preview/content")  # An email, or a clip.
    attachments: Maybe[tuple[Spare[File], ...]] = None  # An email's.

    @property
    def key(self) -> str | None:
        return self.id or self.url_private or self.name

    @property
    def source(self) -> str:
        """What it adds to the text. The link to an outside document is all there is of that."""
        if self.mode == "external":
            return link(self.external_url or self.url_private, self.title or self.name)
        return escape(f"[{self.title or self.name}] {self.words}") if self.words else ""

    def to_media(self, message_id: str | None) -> Media:
        url = self.url_private_download or self.url_private
        return Media(
            id=self.id,
            name=self.name or self.title,
            content_type=self.mimetype,
            url=url and url.partition("?")[0],  # In an export, the query is a token.
            message_id=message_id,
            error=_NO_FILE.get(self.mode or "") or _NO_FILE.get(self.file_access or ""),
        )


class Content(Wire):
    """What a message and a shared message both have. An odd part must not cost the rest."""

    text: str | None = None
    blocks: Maybe[tuple[Spare[Json], ...]] = None
    attachments: Maybe[tuple[Spare[Json], ...]] = None  # Cards, link previews and shares.
    files: Maybe[tuple[Spare[File], ...]] = None
    file: Maybe[File] = None  # Until 2018, a message had one at most.

    @property
    def cards(self) -> list[Json]:
        return [each for each in self.attachments or () if _is_card(each)]

    @property
    def all_blocks(self) -> list[Json]:
        inside = (Content.read({"blocks": card.get("blocks")}).blocks for card in self.cards)
        return [block for blocks in (self.blocks, *inside) for block in blocks or ()]

    @cached_property
    def all_files(self) -> tuple[File, ...]:
        """Its own, and then any others that it shows."""
        own = self.files or ((self.file,) if self.file else ())
        known = {file.key for file in own}
        shown = {file.key: file for file in self._files_inside(own) if file.key not in known}
        return (*own, *shown.values())

    def _files_inside(self, own: tuple[File, ...]) -> Iterator[File]:
        for file in own:
            yield from file.attachments or ()
        # Rich text, which nearly every message has, holds no files.
        blocks = [each for each in self.all_blocks if each.get("type") != "rich_text"]
        yield from map(File.read, files_in(blocks))
        for card in self.cards:
            listed = [card] if card.get("filename") else card.get("files")
            yield from Content.read({"files": listed}).files or ()

    @property
    def source(self) -> str:
        """What its author wrote, as mrkdwn. A share is somebody else's."""
        text = with_blocks(self.text or "", self.blocks or ())
        if not (self.attachments or self.all_files):
            return text
        extras = [from_card(each) for each in self.cards]
        extras += [file.source for file in self.all_files]
        return join_once(text, "\n".join(dict.fromkeys(filter(None, extras))))

    @property
    def unread(self) -> tuple[str, ...]:
        """The kinds of block, such as a call or a chart, that show something and give no words."""
        unusual = [each for each in self.all_blocks if each.get("type") not in _WORDLESS]
        empty = (each for each in unusual if not (from_blocks(each) or any(files_in(each))))
        return tuple(f"a {each.get('type')} block" for each in empty)

    @property
    def shares(self) -> list[Share]:
        """The messages that it shares, and those that they share in turn."""
        found = map(Share.read, filter(_is_share, self.attachments or ()))
        return [each for share in found for each in (share, *share.shares)]

    def media(self, message_id: str | None) -> tuple[Media, ...]:
        return tuple(file.to_media(message_id) for file in self.all_files)


class Share(Content):
    """A message inside another: one that was forwarded, or whose link was pasted."""

    text: Maybe[str] = None
    original: Maybe[Content] = at("message_blocks/0/message")  # Often all that has the words.
    pretext: Maybe[str] = None
    title: Maybe[str] = None
    title_link: Maybe[str] = None
    fields: Any = None
    actions: Any = None
    image_url: Maybe[str] = None
    fallback: Maybe[str] = None
    author_id: Maybe[str] = None
    author_name: Maybe[str] = at("author_name", "author_subname")
    channel_id: Maybe[str] = None
    ts: Maybe[str] = None

    def _files_inside(self, own: tuple[File, ...]) -> Iterator[File]:
        yield from super()._files_inside(own)
        yield from self.original.all_files if self.original else ()

    @property
    def unread(self) -> tuple[str, ...]:
        return super().unread or (self.original.unread if self.original else ())

    @property
    def shares(self) -> list[Share]:
        return super().shares or (self.original.shares if self.original else [])

    @property
    def source(self) -> str:
        """A shared card keeps its own fields. The fallback repeats the rest, behind a date."""
        card = self.model_dump(include=_CARD_FIELDS)
        text = super().source
        if self.original:  # Its rich text repeats our `text`, and is read against that.
            text = self.original.model_copy(update={"text": text or self.original.text}).source
        text = join_once(from_card(card), text)
        return text if text or self.all_files or self.shares else self.fallback or ""


def _is_card(card: Json) -> bool:
    """An app's card for a link counts. A web page's preview is a stranger's words."""
    return not _is_share(card) and (any(map(card.get, _OWN_PREVIEW)) or not card.get("from_url"))


def _is_share(card: Json) -> bool:
    return any(map(card.get, _SHARE_FLAGS)) or all(map(card.get, ("from_url", "channel_id", "ts")))


class Post(Content):
    """A `message` event, its `app_mention` twin, or a message as the Web API lists it."""

    ts: Ts
    type: str = "message"
    subtype: str | None = None
    channel: str = ""
    thread_ts: str | None = None
    parent_user_id: str | None = None
    user: str | None = at("user", "comment/user")
    user_profile: Maybe[Profile] = None
    bot_id: str | None = None  # Whatever is posted through an app has these, a person's post too.
    app_id: Maybe[str] = at("app_id", "bot_profile/app_id")
    bot_profile: Maybe[Profile] = None
    username: Maybe[str] = None
    edited: Any = None
    deleted_ts: Maybe[str] = None
    message: Maybe[Post] = None  # In an edit, the new version.
    previous_message: Maybe[Post] = None

    @property
    def millis(self) -> int:
        return int(float(self.ts) * 1000)

    @property
    def thread(self) -> str | None:
        """The root's ts. A root that has replies names itself, but is in no thread."""
        return self.thread_ts if self.thread_ts and self.thread_ts != self.ts else None

    @property
    def is_talk(self) -> bool:
        return (self.subtype or "") in TALK and self.user != "USLACK"  # Slack's own notices.

    @property
    def without_previews(self) -> Post:
        """Whoever pastes a link does not name the people whom its preview names."""
        cards = [each for each in self.cards if not any(map(each.get, _OWN_PREVIEW))]
        return self.model_copy(update={"attachments": cards})

    def is_by(self, bot_id: str) -> bool:
        profile = self.bot_profile
        return bot_id in (self.user or (profile and profile.user_id), self.bot_id)


class SlashCommand(Wire):
    command: Id
    trigger_id: Id
    user_id: Id
    channel_id: Id
    text: str = ""
    user_name: str | None = None


class Press(Wire):
    """A `block_actions` payload: somebody has pressed a button under a message."""

    user: Id = at("user/id", default=...)
    username: Maybe[str] = at("user/username")
    channel: Id = at("channel/id", "container/channel_id", default=...)
    thread: Maybe[str] = at("container/thread_ts", "message/thread_ts")
    value: str = at("actions/0/value", default=...)
    ts: Ts = at("actions/0/action_ts", default=...)


class Envelope(Wire):
    """Whatever arrives: an event's wrapper, a Socket Mode frame, a click or a slash command."""

    type: str | None = None
    payload: Json | None = None  # Socket Mode wraps the HTTP body once more.
    event: Json | None = None
    event_id: str | None = at("event_id", "trigger_id")
    api_app_id: Maybe[str] = None
    team_id: Maybe[str] = at("team_id", "team/id")
    # In a shared channel, `team_id` can be the other organisation's.
    own_team_id: Maybe[str] = at("authorizations/0/team_id")
    command: str | None = None
    button: Any = at("actions/0/value")


class Page(Wire):
    """An answer from `conversations.replies`."""

    messages: tuple[Spare[Post], ...] = ()
    next_cursor: Maybe[str] = at("response_metadata/next_cursor")


@dataclass(slots=True)
class Incoming:
    """What `ingest` makes of a payload. It is the `raw` of its event."""

    id: str
    sort: EventClass
    body: Any = None  # A Post, a SlashCommand or a Press.
    channel: str | None = None
    text: str = ""
    millis: int | None = None
    team: str | None = None
    app: str | None = None  # The id of the bot's own app.


def recognise(raw: object, bot_id: str) -> Incoming | None:
    """None for a payload that holds no event, and a ValueError for one that is malformed."""
    body = parsed(raw)
    envelope = Envelope.read(body)
    if envelope.payload:
        body = envelope.payload
        envelope = Envelope.read(body)
    event = body if envelope.type in _MESSAGES else envelope.event
    if event and event.get("type") in _MESSAGES:
        incoming = _from_post(Post.read(event), bot_id)
    elif envelope.command:
        slash = SlashCommand.read(body)
        id = f"{slash.channel_id}:{slash.trigger_id}"
        text = f"{slash.command} {slash.text}".strip()
        incoming = Incoming(id, sorts.COMMAND, slash, slash.channel_id, text)
    elif envelope.type == "block_actions" and is_button(envelope.button):
        press = Press.read(body)
        id = f"{press.channel}:{press.ts}:{press.user}"
        incoming = Incoming(id, sorts.PRESS, press, press.channel)
    elif sort := _sort_other(envelope):
        return Incoming(envelope.event_id or sha256(to_json(body)).hexdigest()[:16], sort)
    else:
        return None
    incoming.team = envelope.own_team_id or envelope.team_id
    incoming.app = envelope.api_app_id
    return incoming


def _from_post(post: Post, bot_id: str) -> Incoming:
    if not post.channel:
        raise ValueError("a message needs a channel")
    id = f"{post.channel}:{post.ts}"  # Not event_id: a mention arrives twice, under two of those.
    text = post.source
    new = post.message
    # A deleted message that has replies is changed into a tombstone.
    deleted = new.ts if new and new.subtype == "tombstone" else post.deleted_ts
    if deleted:
        id = f"{post.channel}:{deleted}:deleted"
        sort = sorts.LIFECYCLE.replace(retracts=f"{post.channel}:{deleted}")
    # An edit that adds a mention is reported as a mention too, under the old message's ts.
    elif post.subtype == "message_changed" or (post.edited and post.type == "app_mention"):
        id += ":edit"
        sort = _sort_edit(post, bot_id)
        text = new.source if new and sort.edits else text
    elif not post.is_talk:
        is_news = post.user == "USLACK" or _NEWS.match(post.subtype or "")
        sort = sorts.LIFECYCLE if is_news else sorts.UNKNOWN
    elif post.user or post.bot_id:
        sort = sorts.MESSAGE
    else:
        raise ValueError("a message needs a user or a bot_id")
    return Incoming(id, sort, post, post.channel, text, post.millis)


def _sort_edit(post: Post, bot_id: str) -> EventClass:
    """Slack also sends `message_changed` for a link's preview, and for each step of our draft."""
    new = post.message
    if new and new.is_by(bot_id):
        return sorts.OWN_EDIT
    if new is None or (post.previous_message and post.previous_message.source == new.source):
        return sorts.EDIT
    return sorts.EDIT.replace(edits=f"{post.channel}:{new.ts}")


def _sort_other(envelope: Envelope) -> EventClass | None:
    """Events that are no message, clicks on other things, and notices about the connection."""
    if envelope.type == "event_callback" or envelope.event:
        kind = (envelope.event or {}).get("type")
        if not (kind and isinstance(kind, str)):
            raise ValueError("an event_callback needs an event with a type")
        if kind.startswith("reaction_"):
            return sorts.REACTION
        return sorts.LIFECYCLE if _NEWS.match(kind) else sorts.UNKNOWN
    if envelope.type == "url_verification":
        return sorts.HANDSHAKE
    if envelope.type in _NOTICES:
        return sorts.LIFECYCLE
    return sorts.INTERACTION if (envelope.type or "").startswith(_CLICKS) else None


def checked(method: str, response: Json) -> Json:
    """The response if it is a success. Slack reports most failures with HTTP 200."""
    if response.get("ok") is True:
        return response
    error = response.get("error")
    if error in ("ratelimited", "rate_limited"):
        raise RateLimitedError(float(response.get("retry_after") or 1))
    if not error or error in _IN_DOUBT:
        raise InDoubtError(f"{method} may have failed: {error or 'the answer gives no result'}")
    scope = f" (add the scope {response['needed']})" if response.get("needed") else ""
    problem = f"Slack refused {method}: {error}{scope}"
    if error == "message_not_found":
        raise GoneError(problem)
    if error in _MAY_PASS:
        raise NotDispatchedError(problem)
    raise RefusedError(problem)
