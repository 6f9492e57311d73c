"""From one of Slack's messages to who wrote it and what it says."""

import re
from typing import Any

from channels_demo.slack.markup import from_attachment, from_blocks, readable
from channels_demo.slack.wire import Attachment, Nested, Posted, Stored
from kernel import Excerpt, Sender, Supplemental

MAX_NAMES = 10_000


def source_of(message: Stored, raw: Any) -> str:
    """What the sender wrote, as mrkdwn. Blocks repeat `text`, and are read if it is empty."""
    text = message.text or from_blocks(Nested.read(raw).blocks)
    if not message.attachments:
        return text
    # A link's preview and a shared message are other people's words.
    cards = (each for each in message.attachments if not (each.from_url or each.is_message))
    return "\n".join(filter(None, (text, *map(from_attachment, cards))))


class Reader:
    """Knows which user is the bot, and the names of the people seen most recently."""

    def __init__(self, bot_id: str) -> None:
        self.bot_id = bot_id
        self.names: dict[str, str] = {}
        mention = f"<@{re.escape(bot_id)}" + r"(?:\|[^<>]*)?>"
        self._own_mention = re.compile(rf"^\s*{mention}[:,]?| {mention}(?!\w)|{mention}")

    def learn(self, id: str, name: str) -> None:
        self.names.pop(id, None)
        self.names[id] = name
        if len(self.names) > MAX_NAMES:
            del self.names[next(iter(self.names))]

    def is_self(self, message: Stored) -> bool:
        bot = message.bot_profile
        return self.bot_id in (message.user, message.bot_id, bot and bot.user_id)

    def sender(self, message: Stored) -> Sender:
        id = message.user or message.bot_id or ""  # A webhook's post has no user.
        profile = message.user_profile or message.bot_profile
        if name := profile and profile.shown:
            self.learn(id, name)
        return Sender(
            id=id,
            name=message.username or self.names.get(id),
            username=profile and profile.name,
            is_bot=bool(message.bot_id) or message.subtype == "bot_message" or id == "USLACKBOT",
            is_self=self.is_self(message),
        )

    def text(self, source: str) -> str:
        """Readable, and without the bot's own mention."""
        if "<@" in source:
            source = self._own_mention.sub("", source)
        return readable(source, self.names).strip()

    def excerpt(self, channel: str, message: Stored, raw: Any) -> Excerpt:
        id = f"{channel}:{message.ts}"
        return Excerpt(
            id=id,
            sender=self.sender(message) if message.user or message.bot_id else None,
            body=self.text(source_of(message, raw)),
            media=message.media(id),
            timestamp=message.millis,
        )

    def shares(self, message: Posted) -> Supplemental | None:
        """A message shared in its own channel is a quote. From elsewhere, it is a forward."""
        found: dict[str, Any] = {}
        for share in message.attachments or ():
            if share.is_message:
                role = "quote" if share.channel_id == message.channel else "forwarded"
                found.setdefault(role, self._shared(share))
        return Supplemental(**found) if found else None

    def _shared(self, share: Attachment) -> Excerpt:
        id = f"{share.channel_id}:{share.ts}" if share.channel_id and share.ts else None
        author, sender = share.author_id, None
        if author:
            sender = Sender(id=author, name=share.author_name, is_self=author == self.bot_id)
        media = tuple(file.to_media(id) for file in share.files)
        return Excerpt(id=id, sender=sender, body=self.text(share.text or ""), media=media)
