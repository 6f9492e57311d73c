"""The adapter that the course builds for Slack, with Markdown, files, drafts and buttons."""

from functools import partial

from channels_demo.slack import features, markup, wire
from channels_demo.slack.wire import Incoming, Post, Press, SlashCommand
from channels_demo.toolkit.api import Api, Json, checked_id, checked_mode, unseen
from channels_demo.toolkit.caches import shared_conversation
from channels_demo.toolkit.draft_rate import DraftRate
from channels_demo.toolkit.events import own_echo
from channels_demo.toolkit.files import Download, lazy_files
from channels_demo.toolkit.mentions import mask_code
from channels_demo.toolkit.outbound import Outbound
from kernel import (
    Conversation,
    Delivered,
    DeliveryInfo,
    Event,
    EventClass,
    Facts,
    Media,
    Message,
    Offer,
    Payload,
    Peer,
    Preflight,
    ReplyPlan,
    Sender,
    Styled,
    Supplemental,
    chunk,
)
from kernel.access import ImplicitMention
from kernel.adapter import HistoryOptions
from kernel.facts import ReplyMode

LIMIT = 4000  # Slack splits a longer post wherever it likes, and refuses a longer edit.


class SlackAdapter:
    """`bot_id` is the bot's user id (U...), as `auth.test` gives it.

    `reply_mode` is how to answer a top-level message; by default in a thread, except in DMs. With
    `look_up_names`, names that events leave out come from `users.info`. `download` returns a copy
    of a `Media` with its `path` set. `link_previews` lets Slack fetch what an agent links to.
    """

    channel = "slack"
    durable = True
    has_buttons = True
    preview_interval = 1.5
    typing_interval = 60.0  # The older kind of status lasts two minutes.

    def __init__(
        self,
        api: Api,
        *,
        bot_id: str,
        bot_name: str | None = None,
        account: str = "default",
        reply_mode: ReplyMode | None = None,
        look_up_names: bool = False,
        download: Download | None = None,
        link_previews: bool = False,
    ) -> None:
        self.api = api
        self.bot_id = checked_id(bot_id, r"[A-Z][\w-]*", "the bot's user id (U...), from auth.test")
        self.bot_name = bot_name and bot_name.removeprefix("@")
        self.account = account
        self.reply_mode = checked_mode(reply_mode)
        self.look_up_names = look_up_names
        self.link_previews = link_previews
        self.people = features.People(self.call, self.bot_id, self.bot_name)
        self.files = features.Files(self.call, download)
        self.outbound = Outbound(
            split=self.split,
            post=self.send,
            edit=self.edit,
            upload=self.upload,
            remove=self.remove,
            # A channel takes about one post a second, and a workspace 50 edits a minute.
            rate=DraftRate(per_chat=1.0, per_account=1.5),
        )
        self.pacer = self.outbound.pacer

    def ingest(self, raw: bytes | str | Json) -> Event | None:
        incoming = wire.recognise(raw, self.bot_id)
        if incoming is None:
            return None
        self.people.app_id = incoming.app or self.people.app_id
        return Event(
            id=incoming.id,
            conversation_id=incoming.channel,
            timestamp=incoming.millis,
            raw_text=incoming.text,
            text_for_agent=self.people.clean(incoming.text),
            raw=incoming,
        )

    def classify(self, event: Event) -> EventClass:
        incoming: Incoming = event.raw
        return incoming.sort

    def resolve(self, event: Event) -> Facts:
        """A mention comes as `message` and as `app_mention`, and both must give the same facts."""
        incoming: Incoming = event.raw
        post = incoming.body
        if isinstance(post, SlashCommand):
            return self._resolve_command(event, post)
        if isinstance(post, Press):
            return self._resolve_press(event, post)
        who = self.who(post)
        where = self.where(post.channel, post.thread, who.id, incoming.team)
        shares = features.read_shares(post, self.people)
        return Facts(
            sender=who,
            conversation=where,
            reply=self.plan(post, where, who),
            message=self.what(post, event, shares),
            media=post.media(event.id),
            supplemental=shares,
        )

    def who(self, post: Post) -> Sender:
        return self.people.sender(post)

    def where(self, channel: str, thread: str | None, user: str, team: str | None) -> Conversation:
        """The id's first letter gives the kind, because app_mention has no channel_type."""
        kind = {"D": "direct", "G": "group"}.get(channel[0], "channel")
        partner = Peer(kind="direct", id=user) if kind == "direct" else None
        return shared_conversation(
            kind=kind, id=channel, thread_id=thread, space_id=team, route_peer=partner
        )

    def plan(self, post: Post, where: Conversation, who: Sender) -> ReplyPlan:
        mode = self.reply_mode
        is_dm = where.kind == "direct"
        if mode == "none" or (mode == "direct" and not is_dm):
            target = who.id if mode == "direct" else None
            return ReplyPlan(to=where.id, reply_target=target, source_reply_delivery_mode=mode)
        new_thread = None if is_dm or mode == "channel" else post.ts
        return ReplyPlan(to=where.id, message_thread_id=where.thread_id or new_thread)

    def what(self, post: Post, event: Event, shares: Supplemental | None) -> Message:
        text = event.raw_text
        outside_code = mask_code(post.without_previews.source if post.attachments else text)
        named = set(markup.MENTION.findall(outside_code))
        implicit: list[ImplicitMention] = []
        if post.thread and post.parent_user_id == self.bot_id:
            implicit.append("reply_to_bot")
        if shares and shares.quote and shares.quote.sender and shares.quote.sender.is_self:
            implicit.append("quoted_bot")
        return Message(
            raw_body=text,
            # Since `ingest` cleaned the text, `preflight` may have learnt more names.
            body_for_agent=self.people.clean(text) if self.look_up_names and named else event.text,
            mentioned=self.bot_id in named,
            mentions_others=bool(named - {self.bot_id}) or "<!subteam^" in outside_code,
            implicit_mentions=tuple(implicit),
            unread=post.unread or (() if text or shares or post.all_files else ("its content",)),
        )

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        """`outbound` calls `split`, and then `send` for each piece, through its pacer."""
        return await self.outbound.deliver(payload, info)

    def split(self, text: Styled, info: DeliveryInfo) -> list[Styled]:
        return list(chunk(text, LIMIT, markup.size))

    async def send(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        body = {"channel": await self._channel(info), "text": markup.to_mrkdwn(piece)}
        # By default Slack fetches every address, and so would any that a prompt has planted.
        more: Json = {"unfurl_links": self.link_previews, "unfurl_media": self.link_previews}
        if info.buttons:
            more["blocks"] = markup.to_blocks(piece, info.buttons)
        return (await self.call("chat.postMessage", body | _thread(info) | more)).get("ts")

    async def call(self, method: str, body: Json) -> Json:
        return wire.checked(method, await self.api.call(method, body))

    # The optional hooks, and the calls behind them.

    async def preflight(self, event: Event) -> Preflight | None:
        """Asks Slack about people now. Files and a thread's past wait until they are needed."""
        incoming: Incoming = event.raw
        post = incoming.body
        if isinstance(post, SlashCommand):  # It neither reads nor joins the room's history.
            return Preflight(history=HistoryOptions(key=_aside(post), limit=0))
        if isinstance(post, Press):
            await self._look_up_names(post.user)
            return None
        if post.is_by(self.bot_id):
            where = self.where(post.channel, post.thread, self.bot_id, incoming.team)
            return own_echo(self.who(post), where)
        if self.people.may_be_person_in_app(post):
            await self.people.look_up([post.user])
        author = None if post.user_profile else post.user
        await self._look_up_names(author, *markup.MENTION.findall(event.raw_text))
        return self._loaders(post, event.id)

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        return await self.outbound.preview(text, info)

    async def delete(self, message_id: str, info: DeliveryInfo) -> None:
        await self.outbound.delete(message_id, info)

    async def show_choice(self, offer: Offer, info: DeliveryInfo) -> None:
        await self.outbound.show_choice(offer, info)

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        """A bot can show a status under a thread, and nowhere else."""
        if thread := _thread(info):
            place = {"channel_id": await self._channel(info)} | thread
            await features.set_status(self.call, place, on)

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        # Unlike a post, an edit is by default parsed as if a person had typed it.
        body = {"channel": await self._channel(info), "ts": id, "parse": "none"}
        blocks = markup.to_blocks(piece, info.buttons) if info.buttons else []
        await self.call("chat.update", body | {"text": markup.to_mrkdwn(piece), "blocks": blocks})

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> None:
        await self.files.upload(media, {"channel_id": await self._channel(info)} | _thread(info))

    async def remove(self, id: str, info: DeliveryInfo) -> None:
        await self.call("chat.delete", {"channel": await self._channel(info), "ts": id})

    def _resolve_command(self, event: Event, slash: SlashCommand) -> Facts:
        """The room never sees a slash command, and the bot may not be in it: the answer is a DM."""
        mode: ReplyMode = "none" if self.reply_mode == "none" else "direct"
        where = self.where(slash.channel_id, None, slash.user_id, event.raw.team)
        if where.kind != "direct":  # The room's policy and bindings hold, but not its session.
            where = where.replace(route_peer=Peer(kind=where.kind, id=_aside(slash)))
        return Facts(
            sender=Sender(id=slash.user_id, username=slash.user_name),
            conversation=where,
            reply=ReplyPlan(to=slash.user_id, source_reply_delivery_mode=mode),
            message=Message(raw_body=event.raw_text, implicit_mentions=("native",)),
        )

    def _resolve_press(self, event: Event, press: Press) -> Facts:
        """The kernel finds the offer by the button's value, and with it the session."""
        name = self.people.names.get(press.user)
        return Facts(
            sender=Sender(id=press.user, name=name, username=press.username),
            conversation=self.where(press.channel, press.thread, press.user, event.raw.team),
            reply=ReplyPlan(to=press.channel, message_thread_id=press.thread),
            message=Message(raw_body="", pressed=press.value),
        )

    async def _look_up_names(self, *ids: str | None) -> None:
        if self.look_up_names:
            known = self.people.names
            await self.people.look_up(id for id in ids if id != self.bot_id and id not in known)

    def _loaders(self, post: Post, id: str) -> Preflight | None:
        shares = features.read_shares(post, self.people)
        quoted = shares.quote.media if shares and shares.quote else ()
        forwarded = shares.forwarded.media if shares and shares.forwarded else ()
        more: Json = {}
        if post.type == "app_mention" and not post.all_files:
            more["media"] = partial(self.files.fetch_for_mention, post, id)
        if post.thread:
            more["thread"] = partial(features.load_thread, post, self.people, self.files)
        return lazy_files(self.files.fetch, post.media(id), quoted, forwarded, **more)

    async def _channel(self, info: DeliveryInfo) -> str:
        target = info.reply.target
        if not target.startswith(("U", "W")):
            if info.reply.mode != "direct" or target.startswith("D"):
                return target
            target = info.context.sender.id
        # A post would take the user's id, but edits and uploads need the conversation's.
        with unseen("conversations.open"):
            return str((await self.call("conversations.open", {"users": target}))["channel"]["id"])


def _thread(info: DeliveryInfo) -> Json:
    """Slack's only way to reply to a message is a thread under it."""
    plan = info.reply
    root = plan.message_thread_id
    if plan.mode in ("thread", "reply"):
        root = root or info.context.conversation.thread_id or plan.reply_to_id
    elif plan.mode != "direct" or not plan.target.startswith("D"):
        root = None
    return {"thread_ts": root} if root else {}


def _aside(slash: SlashCommand) -> str:
    """Names one person's private exchange with the bot in one room."""
    return f"{slash.channel_id}/{slash.user_id}"
