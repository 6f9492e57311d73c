"""Earlier messages, which events name only by id: quotes, merged forwards and a topic's past."""

from urllib.parse import urlencode

from channels_demo.feishu import wire
from channels_demo.feishu.content import Body
from channels_demo.toolkit.api import Call
from channels_demo.toolkit.caches import Recent, shared_sender
from kernel import Excerpt, Sender
from kernel.extras.envelope import format_excerpt

MAX_REMEMBERED = 10_000
PAGE_SIZE = 50


class Archive:
    """Fetches messages as excerpts, and remembers which of them the bot wrote."""

    def __init__(self, call: Call, bot_id: str, bot_name: str | None) -> None:
        self._call = call
        self._bot = Sender(id=bot_id, name=bot_name, is_bot=True, is_self=True)
        self.app_id: str | None = None  # Fetched messages name the bot by this. Events tell it.
        self.is_ours: Recent[str, bool] = Recent(MAX_REMEMBERED)  # Feishu sends no echoes.

    def sender(self, id: str, sender_type: str) -> Sender:
        if id in (self._bot.id, self.app_id):
            return self._bot
        return shared_sender(id=id, is_bot=sender_type in ("app", "bot"))

    async def message(self, id: str) -> Excerpt:
        """A merged forward comes with all the messages that are in it."""
        first, *inside = await self._items(id)
        excerpt = self._excerpt(first)
        self.is_ours.put(id, excerpt.sender is self._bot)
        inside = [each for each in inside if each.kind != "merge_forward"]
        return _merged(id, [*map(self._excerpt, inside)]) if inside else excerpt

    async def body(self, id: str) -> Body:
        return Body((await self._items(id))[0], self._bot.id)

    async def earlier_in_topic(self, message: wire.Incoming) -> list[Excerpt | Exception]:
        """The topic's first message and its newest, with an error where some are missing."""
        topic = {"container_id_type": "thread", "container_id": message.thread_id}
        page = await self._get(
            wire.MESSAGES, **topic, sort_type="ByCreateTimeDesc", page_size=PAGE_SIZE
        )
        now = message.create_time
        earlier = [
            self._excerpt(each)
            for each in reversed(page.items)
            if not each.deleted and (not now or (each.create_time or 0) <= now)
        ]
        if any(each.message_id == message.root_id for each in page.items):
            return [*earlier]
        gap = [LookupError(f"only {PAGE_SIZE} messages are fetched")] if page.has_more else []
        try:
            return [await self.message(str(message.root_id)), *gap, *earlier]
        except Exception as error:
            return [error, *earlier]

    async def _items(self, id: str) -> tuple[wire.Fetched, ...]:
        if items := (await self._get(wire.message_path(id))).items:
            return items
        raise LookupError("Feishu gave no message")

    async def _get(self, path: str, **query: object) -> wire.Page:
        query["card_msg_content_type"] = "user_card_content"  # Or a card is only a stand-in.
        return wire.Page.read(await self._call(f"GET {path}?{urlencode(query)}", {}))

    def _excerpt(self, message: wire.Fetched) -> Excerpt:
        excerpt = Excerpt(
            id=message.message_id,
            sender=self.sender(message.sender_id, message.sender_type),
            timestamp=message.create_time,
        )
        if message.deleted:
            return excerpt.replace(unread=("a recalled message",))
        if message.kind == "merge_forward":
            return excerpt.replace(unread=("forwarded messages",))
        body = Body(message, self._bot.id)
        return excerpt.replace(body=body.shown, media=body.media, unread=body.unread)


def _merged(id: str, parts: list[Excerpt]) -> Excerpt:
    """Forwarded messages as one excerpt. It is not the forwarder's, and may be several people's."""
    # Feishu serves their files only under the id of the forward.
    media = [item.replace(message_id=id) for part in parts for item in part.media]
    unread = [what for part in parts for what in part.unread]
    said = [part.replace(media=(), unread=()) for part in parts if part.body]
    whole = Excerpt(id=id, media=tuple(media), unread=tuple(unread))
    if len({part.sender for part in parts}) == 1:
        return whole.replace(sender=parts[0].sender, body="\n".join(part.body for part in said))
    return whole.replace(body="\n".join(map(format_excerpt, said)))
