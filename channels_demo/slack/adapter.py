"""Slack's events as facts, and replies as Web API calls."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from channels_demo.slack.events import MESSAGE, Parsed, recognise, sort_message
from channels_demo.slack.markup import MENTION, to_mrkdwn
from channels_demo.slack.reading import Reader
from channels_demo.slack.wire import (
    Page,
    Posted,
    Profile,
    SlashCommand,
    Stored,
    checked,
)
from channels_demo.toolkit.packaged import Api, Json, PreviewingAdapter
from kernel import (
    Admission,
    Conversation,
    DeliveryInfo,
    Event,
    EventClass,
    Excerpt,
    Facts,
    Media,
    Message,
    NotDispatchedError,
    Peer,
    Preflight,
    ReplyPlan,
    Sender,
    Styled,
    utf8_bytes,
)
from kernel.access import ImplicitMention
from kernel.errors import describe

MAX_THREAD_REPLIES = 50
MAX_THREAD_PAGES = 5
MAX_LOOKUPS = 10  # Names asked for on account of one message.

_SELF = Admission.drop("self")


class SlackAdapter(PreviewingAdapter):
    """`bot_id` is the bot's user id (U...), as `auth.test` gives it.

    Without `reply_in_thread`, a top-level message is answered in the channel. With `look_up_names`,
    names that events leave out come from `users.info`. `download` returns a copy of a `Media` with
    its `path` set.
    """

    channel = "slack"
    limit = 4000  # Slack splits a longer post wherever it likes, and refuses a longer edit.
    preview_interval = 1.2  # chat.update allows 50 calls a minute.
    typing_interval = 60.0  # A status lasts two minutes.

    def __init__(
        self,
        api: Api,
        *,
        bot_id: str,
        bot_name: str | None = None,
        account: str = "default",
        reply_in_thread: bool = True,
        look_up_names: bool = False,
        download: Callable[[Media], Awaitable[Media]] | None = None,
    ) -> None:
        super().__init__(api, bot_id=bot_id, bot_name=bot_name, account=account)
        self.reply_in_thread, self.look_up_names = reply_in_thread, look_up_names
        self.download = download
        self.reader = Reader(self.bot_id)

    # Inbound

    def ingest(self, raw: bytes | str | Json) -> Event | None:
        return recognise(raw, self.reader)

    def classify(self, event: Event) -> EventClass:
        parsed: Parsed = event.raw
        return parsed.sort

    def preflight(self, event: Event) -> Preflight | None:
        _, message, team = event.raw
        if not isinstance(message, Posted):
            return None
        if self.reader.is_self(message):
            sender = self.reader.sender(message)
            where = _conversation(message.channel, team, sender.id, message.thread)
            return Preflight(admission=_SELF, sender=sender, conversation=where)
        media = self.download and message.media(event.id)
        shares = self.download and self.reader.shares(message)
        quoted = shares.quote.media if shares and shares.quote else ()
        if not (media or quoted or message.thread):
            return None
        return Preflight(
            media=partial(self._load_media, media) if media else (),
            quote_media=partial(self._load_media, quoted) if quoted else None,
            thread=partial(self._load_thread, message) if message.thread else None,
        )

    def resolve(self, event: Event) -> Facts | Awaitable[Facts]:
        if isinstance(event.raw.body, SlashCommand):
            return _command_facts(event, event.raw.body)
        return self._facts_with_names(event) if self.look_up_names else self._facts(event)

    def _facts(self, event: Event) -> Facts:
        # Nothing here may depend on the event's type or channel_type: the twins differ in those.
        _, message, team = event.raw
        sender, thread = self.reader.sender(message), message.thread
        where = _conversation(message.channel, team, sender.id, thread)
        opens_thread = self.reply_in_thread and where.kind != "direct"
        shares = self.reader.shares(message)
        named = set(MENTION.findall(event.raw_text))
        implicit: list[ImplicitMention] = []
        if thread and message.parent_user_id == self.bot_id:
            implicit.append("reply_to_bot")
        if shares and shares.quote and shares.quote.sender and shares.quote.sender.is_self:
            implicit.append("quoted_bot")
        return Facts(
            sender=sender,
            conversation=where,
            reply=ReplyPlan(
                to=message.channel,
                message_thread_id=thread or (message.ts if opens_thread else None),
            ),
            message=Message(
                raw_body=event.raw_text,
                body_for_agent=event.text_for_agent,
                mentioned=self.bot_id in named,
                mentions_others=len(named) > (self.bot_id in named),
                implicit_mentions=tuple(implicit),
            ),
            media=message.media(event.id),
            supplemental=shares,
        )

    async def _facts_with_names(self, event: Event) -> Facts:
        message: Posted = event.raw.body
        author = None if message.user_profile else message.user
        ids = dict.fromkeys([author, *MENTION.findall(event.raw_text)])
        unknown = [id for id in ids if id and id != self.bot_id and id not in self.reader.names]
        for id in unknown[:MAX_LOOKUPS]:
            with suppress(Exception):  # A name is not worth a message. The next one tries again.
                response = await self.api.call("users.info", {"user": id})
                if response.get("ok"):
                    user = response["user"]
                    self.reader.learn(id, Profile.read(user["profile"]).shown or user["name"])
                elif response.get("error") in ("user_not_found", "missing_scope"):
                    self.reader.learn(id, id)
        return self._facts(event.replace(text_for_agent=self.reader.text(event.raw_text)))

    async def _load_media(self, media: tuple[Media, ...]) -> list[Media]:
        """A file that cannot be fetched keeps its place, and costs none of the others."""
        assert self.download
        loaded = await asyncio.gather(*map(self.download, media), return_exceptions=True)
        errors = [each for each in loaded if isinstance(each, BaseException)]
        if len(errors) == len(media):
            raise errors[0]
        return [b if isinstance(b, Media) else a for a, b in zip(media, loaded, strict=True)]

    async def _load_thread(self, current: Posted) -> list[Excerpt]:
        """The starter and the latest replies before this one. Slack lists the oldest first."""
        query = {"channel": current.channel, "ts": current.thread, "latest": current.ts}
        starter: list[Excerpt] = []
        replies: deque[Excerpt] = deque(maxlen=MAX_THREAD_REPLIES)
        more: Json = {"limit": 200}
        for _ in range(MAX_THREAD_PAGES):
            try:
                page = Page.read(await self._call("conversations.replies", query | more))
            except Exception:
                if starter or replies:
                    break
                raise  # The kernel shows it as a warning, and the turn goes on.
            for raw in page.messages:
                with suppress(ValidationError):
                    message = Stored.read(raw)
                    is_talk = sort_message(message) is MESSAGE
                    if is_talk and float(message.ts) < float(current.ts):
                        excerpt = self.reader.excerpt(current.channel, message, raw)
                        if message.ts == current.thread:  # Every page starts with it.
                            starter = [excerpt]
                        else:
                            replies.append(excerpt)
            if not page.cursor:
                break
            more["cursor"] = page.cursor
        return [*starter, *replies]

    # Outbound

    def size(self, piece: Styled) -> int:
        # Slack does not name its unit, and bytes are the strictest reading.
        return utf8_bytes(Styled(to_mrkdwn(piece)))

    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        body = {"channel": await self._channel(info), "text": to_mrkdwn(piece), **_thread(info)}
        return (await self._call("chat.postMessage", body)).get("ts")

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        # Unlike a post, an edit is by default parsed as if a person had typed it.
        body = {"channel": await self._channel(info), "ts": id, "parse": "none"}
        await self._call("chat.update", body | {"text": to_mrkdwn(piece)})

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> None:
        """Slack shares the file a moment later, and does not tell the message's ts."""
        path, channel = Path(media.path or ""), await self._channel(info)
        name = media.name or path.name
        try:
            length = (await asyncio.to_thread(path.stat)).st_size
        except OSError as error:
            raise NotDispatchedError(f"cannot read {name}: {error.strerror}") from error
        slot = await self._prepare("files.getUploadURLExternal", filename=name, length=length)
        await self._prepare("upload", url=slot.get("upload_url"), file=path)
        body = {"files": [{"id": slot.get("file_id"), "title": name}], "channel_id": channel}
        await self._call("files.completeUploadExternal", body | _thread(info))

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        """A bot can show a status under a thread, and nowhere else."""
        if thread := _thread(info):
            body = {"channel_id": await self._channel(info), "status": "is typing..." if on else ""}
            await self._call("assistant.threads.setStatus", body | thread)

    async def _channel(self, info: DeliveryInfo) -> str:
        target = info.reply.target
        if not target.startswith(("U", "W")):
            if info.reply.mode != "direct" or target.startswith("D"):
                return target
            target = info.context.sender.id
        # A post would take the user's id, but edits and uploads need the conversation's.
        opened = await self._prepare("conversations.open", users=target)
        return str(opened["channel"]["id"])

    async def _call(self, method: str, body: Json) -> Json:
        return checked(method, await self.api.call(method, body))

    async def _prepare(self, method: str, **body: Any) -> Json:
        """A call that shows nothing, so that however it fails, nothing was sent."""
        try:
            return await self._call(method, body)
        except NotDispatchedError:
            raise
        except Exception as error:
            raise NotDispatchedError(f"{method} failed ({describe(error)})") from error


def _thread(info: DeliveryInfo) -> Json:
    """Slack's only way to reply to a message is a thread under it."""
    plan = info.reply
    mode, root = plan.mode, plan.message_thread_id
    if mode in ("thread", "reply"):
        root = root or info.context.conversation.thread_id or plan.reply_to_id
    elif mode != "direct" or not plan.target.startswith("D"):
        root = None
    return {"thread_ts": root} if root else {}


def _conversation(channel: str, team: str | None, user: str, thread: str | None) -> Conversation:
    """The id's first letter gives the kind, because app_mention has no channel_type."""
    letter = channel[0]
    return Conversation(
        kind="direct" if letter == "D" else "group" if letter == "G" else "channel",
        id=channel,
        space_id=team,
        thread_id=thread,
        route_peer=Peer(kind="direct", id=user) if letter == "D" else None,
    )


def _command_facts(event: Event, slash: SlashCommand) -> Facts:
    """The room never sees a slash command, and the bot may not be in it: the answer is a DM."""
    return Facts(
        sender=Sender(id=slash.user_id, username=slash.user_name),
        conversation=_conversation(slash.channel_id, slash.team_id, slash.user_id, None),
        reply=ReplyPlan(to=slash.user_id, source_reply_delivery_mode="direct"),
        message=Message(raw_body=event.raw_text, implicit_mentions=("native",)),
    )
