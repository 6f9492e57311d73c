"""What the course's adapter leaves out: names, shares, a thread's past, files and the status."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from channels_demo.slack.markup import escape, readable
from channels_demo.slack.wire import File, Page, Post, Share, User
from channels_demo.toolkit.api import Call, Json, unseen
from channels_demo.toolkit.caches import Recent, shared_sender
from channels_demo.toolkit.files import Download, download_all, to_upload
from channels_demo.toolkit.mentions import split_mentions, without_address
from kernel import Excerpt, Media, RefusedError, Sender, Supplemental
from kernel.extras.safe_text import describe

MAX_NAMES = 10_000
MAX_LOOKUPS = 10  # People asked about on account of one message.
MAX_THREAD_REPLIES = 50
MAX_THREAD_PAGES = 5
_NO_STARTER = ("tombstone", "assistant_app_thread")  # These only hold a thread's place.


class People:
    """Who the bot is, and what it has learnt of the users that it has seen most recently."""

    def __init__(self, call: Call, bot_id: str, bot_name: str | None) -> None:
        self.call = call
        self.bot_id = bot_id
        self.bot_name = bot_name
        self.app_id: str | None = None  # Of the bot's own app. Events tell it.
        self.names: Recent[str, str] = Recent(MAX_NAMES)
        self._users: Recent[str, User | None] = Recent(MAX_NAMES)  # None: Slack would not say.
        self._own_mention = re.compile(rf"<@{re.escape(bot_id)}(?:\|[^<>]*)?>")

    def sender(self, post: Post) -> Sender:
        id = post.user or post.bot_id or ""  # A webhook's post has no user.
        is_bot = self._is_bot(post)
        # A person who posts through an app does not take the app's name.
        profile = post.user_profile or (post.bot_profile if is_bot else None)
        if profile and profile.shown:
            self.names.put(id, profile.shown)
        return shared_sender(
            id=id,
            name=(is_bot and post.username) or self.names.get(id),
            username=profile and profile.name,
            is_bot=is_bot,
            is_self=post.is_by(self.bot_id),
        )

    def may_be_person_in_app(self, post: Post) -> bool:
        """A bot's post and a person's post through an app look alike: a user and a bot_id."""
        bot_user = post.bot_profile and post.bot_profile.user_id
        is_plainly_bot = post.subtype == "bot_message" or post.user in (bot_user, self.bot_id)
        return bool(post.user and post.bot_id) and not is_plainly_bot

    def _is_bot(self, post: Post) -> bool:
        user = self._users.get(post.user or "")
        if post.user == "USLACKBOT" or (user and user.is_bot):  # A bot's upload may have no bot_id.
            return True
        if not self.may_be_person_in_app(post):
            return bool(post.bot_id) or post.subtype == "bot_message"
        if user:
            return False
        # An app has one bot user, so anybody else is a person. In doubt, avoid a loop of bots.
        is_own_app = self.app_id and post.app_id == self.app_id
        return not (is_own_app or (post.bot_profile and post.bot_profile.user_id))

    async def look_up(self, ids: Iterable[str | None]) -> None:
        """Ask `users.info` about each, once. A failure is not worth the message."""
        unknown = [id for id in dict.fromkeys(ids) if id and id not in self._users]
        for id in unknown[:MAX_LOOKUPS]:
            try:
                user = User.read((await self.call("users.info", {"user": id})).get("user"))
            except (RefusedError, ValueError):  # To ask again would get the same answer.
                self._users.put(id, None)
            except Exception:  # The next message asks again.
                return
            else:
                self._users.put(id, user)
                self.names.put(id, user.profile.shown or user.name or id)

    def clean(self, source: str) -> str:
        """Readable, and without a mention that only calls the bot."""
        if "<@" in source:
            parts = split_mentions(self._own_mention, source.lstrip())
            name = self.bot_name or self.names.get(self.bot_id, "bot")
            parts[1::2] = [f"@{escape(name)}"] * (len(parts) // 2)
            source = without_address(parts)
        return readable(source, self.names).strip()


def read_shares(post: Post, people: People) -> Supplemental | None:
    """A message shared in its own channel is a quote, and from elsewhere a forward."""
    if not (shares := post.shares):
        return None
    here = [each for each in shares if each.channel_id == post.channel]
    elsewhere = [each for each in shares if each.channel_id != post.channel]
    return Supplemental(quote=_merged(here, people), forwarded=_merged(elsewhere, people))


def _merged(shares: Sequence[Share], people: People) -> Excerpt | None:
    """Several as one excerpt. If their authors differ it has none, and each line names its own."""
    each_once = list(dict.fromkeys(_shared(share, people) for share in shares))
    if len(each_once) < 2:
        return next(iter(each_once), None)
    senders = {each.sender for each in each_once}
    lines = []
    for each in each_once:
        who = each.sender if len(senders) > 1 else None
        lines.append(f"{who.name or who.id}: {each.body}" if who else each.body)
    return Excerpt(
        sender=senders.pop() if len(senders) == 1 else None,
        body="\n".join(lines),
        media=tuple(media for each in each_once for media in each.media),
        unread=tuple(what for each in each_once for what in each.unread),
        is_quoted=True,
    )


def _shared(share: Share, people: People) -> Excerpt:
    id = f"{share.channel_id}:{share.ts}" if share.channel_id and share.ts else None
    sender = None
    if share.author_id or share.author_name:  # Older shares, and those of webhooks, have no id.
        author = share.author_id or "unknown"
        sender = Sender(id=author, name=share.author_name, is_self=author == people.bot_id)
    body = people.clean(share.source)
    media = share.media(id)
    is_empty = not (body or media or share.shares)
    unread = share.unread or (("a shared message",) if is_empty else ())
    return Excerpt(id=id, sender=sender, body=body, media=media, unread=unread, is_quoted=True)


class Files:
    """Fetches the files of messages, as far as the adapter was given a way to."""

    def __init__(self, call: Call, download: Download | None) -> None:
        self.call = call
        self.download = download

    async def fetch(self, media: Media) -> Media:
        """In a channel shared with another organisation, an event gives only a file's id."""
        try:
            if not media.url:
                answer = await self.call("files.info", {"file": media.id})
                media = File.read(answer.get("file")).to_media(media.message_id)
            return await self.download(media) if self.download and not media.error else media
        except Exception as error:
            return media.replace(error=describe(error))

    async def fetch_for_mention(self, mention: Post, message_id: str) -> list[Media]:
        """An `app_mention` can lack the files, and its `message` is then dropped as a repeat."""
        query = {"channel": mention.channel, "ts": mention.thread or mention.ts, "inclusive": True}
        query |= {"oldest": mention.ts, "latest": mention.ts}
        with suppress(Exception):  # Nearly always there is no file, and so nothing to warn of.
            for post in Page.read(await self.call("conversations.replies", query)).messages:
                if post.ts == mention.ts:
                    return await download_all(self.fetch, post.media(message_id))
        return []

    async def upload(self, media: Media, place: Json) -> None:
        """Slack shares the file a moment later, and does not tell the message's ts."""
        file = await to_upload(media)
        with unseen("the upload"):
            wanted = {"filename": file.name, "length": file.size}
            slot = await self.call("files.getUploadURLExternal", wanted)
            await self.call("upload", {"url": slot.get("upload_url"), "file": file.path})
        files = [{"id": slot.get("file_id"), "title": file.name}]
        await self.call("files.completeUploadExternal", {"files": files} | place)


async def load_thread(asked: Post, people: People, files: Files) -> list[Any]:
    """The starter and the latest replies before this one, and an error where some are missing."""
    posts, failure = await _list_thread(asked, people.call)
    starter = [post for post in posts if post.ts == asked.thread]
    replies = [post for post in posts if post.ts != asked.thread]
    latest = replies[-MAX_THREAD_REPLIES:]
    await people.look_up(p.user for p in starter + latest if people.may_be_person_in_app(p))
    past: list[Any] = []
    # To ask in a message's thread is to point at it, so the starter counts as a quote.
    for each in _excerpts(starter, asked.channel, people):
        past.append(each.replace(is_quoted=True, media=await download_all(files.fetch, each.media)))
    if skipped := len(replies) - len(latest):
        past.append(Excerpt(unread=(f"{skipped} earlier replies",), sender_allowed=True))
    past += _excerpts(latest, asked.channel, people)
    return [*past, failure] if failure else past


def _excerpts(posts: list[Post], channel: str, people: People) -> Iterator[Excerpt]:
    """Each share is an excerpt of its own, so that the policy judges it by its own author."""
    for post in posts:
        id = f"{channel}:{post.ts}"
        yield Excerpt(
            id=id,
            sender=people.sender(post) if post.user or post.bot_id else None,
            body=people.clean(post.source),
            media=post.media(id),
            timestamp=post.millis,
            unread=post.unread,
        )
        for share in post.shares:
            shared = _shared(share, people)
            yield shared.replace(id=id, body=f"[Shared] {shared.body}", is_quoted=False)


async def _list_thread(asked: Post, call: Call) -> tuple[list[Post], Exception | None]:
    """Slack lists the oldest first. Some apps get only 15 messages, and one page a minute."""
    query = {"channel": asked.channel, "ts": asked.thread, "latest": asked.ts, "limit": 200}
    posts: dict[str, Post] = {}  # By ts, because every page repeats the starter.
    for _ in range(MAX_THREAD_PAGES):
        try:
            page = Page.read(await call("conversations.replies", query))
        except Exception as error:
            return list(posts.values()), error
        for post in page.messages:
            # One can ask under a notice too, such as a new topic or a huddle.
            is_starter = post.ts == asked.thread and post.subtype not in _NO_STARTER
            if is_starter or (post.is_talk and float(post.ts) < float(asked.ts)):
                posts[post.ts] = post
        if not page.next_cursor:
            return list(posts.values()), None
        query = query | {"cursor": page.next_cursor}
    return list(posts.values()), LookupError(f"the thread has over {MAX_THREAD_PAGES} pages")


async def set_status(call: Call, place: Json, is_working: bool) -> None:
    """Slack retires the older method in February 2027, and some apps cannot use the newer yet."""
    try:
        status = "processing" if is_working else "active"  # A reply does not clear this one.
        await call("agents.sessions.setStatus", place | {"status": status})
    except RefusedError:
        status = "is typing..." if is_working else ""
        await call("assistant.threads.setStatus", place | {"status": status})
