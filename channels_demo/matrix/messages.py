"""What a message says and whom it addresses, once Matrix's compatibility layers are peeled off."""

import re
from dataclasses import dataclass
from functools import lru_cache
from html import unescape
from typing import NamedTuple, Self
from urllib.parse import unquote

from channels_demo.matrix.wire import Content, Relation, RoomEvent
from kernel import Media
from kernel.media import MediaKind

MESSAGE_TYPES = ("m.room.message", "m.sticker")

_MEDIA: dict[str | None, MediaKind] = {
    "m.image": "image",
    "m.video": "video",
    "m.audio": "audio",
    "m.file": "document",
    "m.sticker": "sticker",
}
# A fallback opens with its author's id, which tells it from a blockquote that somebody typed.
_FALLBACK = re.compile(r"> (?:\* )?<@[^\s>]+> ?(.*(?:\n>.*)*+)\n{0,2}")
_PILL = re.compile(
    r"""<a\s[^<>]{0,200}?href=["']https://matrix\.to/#/((?:@|%40)[^"'?<>]{1,765})[^<>]{0,300}>"""
    r"([^<]*)</a>"
)
_TAG = re.compile(r"<[^<>]*>")
_GAP = "\0"  # Marks where the bot's name was.
_GAPS = re.compile(r" ?\0(?=[!?.](?!\w))|\0[:,]?[ \t]*")


@dataclass(slots=True)
class Posted:
    """A message or a sticker."""

    event: RoomEvent
    content: Content
    text: str  # The sender's own words: no fallback, no file name.
    media: tuple[Media, ...] = ()
    rel_type: str | None = None
    thread_id: str | None = None
    reply_to: str | None = None
    fallback: str = ""  # What the sender claims that the quoted message said.

    @classmethod
    def of(cls, event: RoomEvent) -> Self:
        content = Content.model_validate(event.content)
        posted = cls(event, content, content.body)
        if content.relation:
            posted._relate(content.relation)
        if kind := _MEDIA.get("m.sticker" if event.type == "m.sticker" else content.msgtype):
            posted._attach(kind)
        return posted

    def _relate(self, relation: Relation) -> None:
        self.rel_type = relation.rel_type
        self.thread_id = relation.event_id if relation.rel_type == "m.thread" else None
        if relation.in_reply_to is None:
            return
        # Every thread message poses as a reply, for clients that know no threads.
        if not (self.thread_id and relation.is_falling_back):
            self.reply_to = relation.in_reply_to.event_id
        if found := _FALLBACK.match(self.text):
            self.text = self.text[found.end() :]
            self.fallback = re.sub(r"\n> ?", "\n", found[1])

    def _attach(self, kind: MediaKind) -> None:
        """The body is the file's name, unless `filename` holds another: then it is a caption."""
        content = self.content
        name = content.filename or self.text
        self.text = "" if name == self.text else self.text
        mime = content.info.mimetype if content.info else None
        url, id = content.url, self.event.event_id
        self.media = (
            Media(kind=kind, content_type=mime, name=name, id=url, url=url, message_id=id),
        )

    @property
    def html(self) -> str:
        """The formatted body without its fallback, whose pills address nobody."""
        return (self.content.formatted_body or "").rpartition("</mx-reply>")[2]


class Address(NamedTuple):
    """Whom a message is for."""

    text: str  # Without the bot's name.
    mentioned: bool = False
    in_text: bool = False  # The sender wrote the bot's name, as opposed to a client listing it.
    others: tuple[str, ...] = ()


def address(posted: Posted, bot_id: str, *names: str | None) -> Address:
    """m.mentions decides when present. Older clients send none; then a pill or the name does."""
    text, mentions = posted.text, posted.content.mentions
    if mentions and not mentions.user_ids:
        return Address(text)
    html, patterns = posted.html, _patterns(bot_id, names)
    pills = [(unquote(pill[1]), pill) for pill in _PILL.finditer(html)]
    users = mentions.user_ids or [] if mentions else [user for user, _ in pills]
    others = tuple([user for user in users if user and user != bot_id])
    if bot_id not in users and (mentions or not patterns.anywhere.search(text)):
        return Address(text, others=others)

    marked = patterns.explicit.sub(_GAP, text)
    if marked == text:
        marked = _mark_pills(text, html, [pill for user, pill in pills if user == bot_id])
    if marked == text:
        marked = patterns.greeting.sub(_GAP, text)
    if marked == text:
        return Address(text, True, bool(patterns.anywhere.search(text)), others)
    return Address(_GAPS.sub("", marked).strip(), True, True, others)


def _mark_pills(text: str, html: str, pills: list[re.Match[str]]) -> str:
    """In the plain body a pill is only its label. The same word elsewhere in it must stay."""
    parts, position = [], 0
    for pill in pills[:10]:
        if label := unescape(pill[2]):
            skip = unescape(_TAG.sub("", html[position : pill.start()])).count(label)
            *before, after = text.split(label, skip + 1)
            if len(before) > skip:
                parts.append(label.join(before))
                text, position = after, pill.end()
    return _GAP.join([*parts, text])


class _Patterns(NamedTuple):
    anywhere: re.Pattern[str]  # The legacy push rules: the id or a name, as a whole word.
    explicit: re.Pattern[str]  # Forms that can only be a mention.
    greeting: re.Pattern[str]  # A bare name that opens the message and is no part of its sentence.


@lru_cache(maxsize=256)
def _patterns(bot_id: str, names: tuple[str | None, ...]) -> _Patterns:
    known = {localpart(bot_id), *names}
    name = "|".join(map(re.escape, sorted(filter(None, known), key=len, reverse=True)))
    id = re.escape(bot_id)
    # Not inside a longer word, an address, or the id of a namesake on another server.
    start, end = r"(?<![\w@/.:=-])", r"(?![\w@]|[.:-]\w)"
    link = rf"\[[^][\n]{{1,100}}\]\(https://matrix\.to/#/{id}\)"
    return _Patterns(
        re.compile(rf"{link}|{start}(?:{id}|@?(?:{name})){end}", re.IGNORECASE),
        re.compile(rf"{link}|{start}(?:{id}|@(?:{name})){end}", re.IGNORECASE),
        re.compile(rf"^(?:{name})(?=[:,](?!\w)|\s+/|\s*$)", re.IGNORECASE),
    )


def localpart(user_id: str) -> str:
    return user_id.removeprefix("@").partition(":")[0]
