"""All that a message shows, as words and files: text, attachments, polls, places and edits."""

import re

from channels_demo.matrix.markup import inline_images, read_html, read_text
from channels_demo.matrix.wire import (
    ENCRYPTED,
    HTML,
    Attachment,
    Content,
    EncryptedMedia,
    Relation,
    RoomEvent,
)
from kernel import Media
from kernel.media import MediaKind

_MEDIA: dict[str | None, MediaKind] = {
    "m.image": "image",
    "m.video": "video",
    "m.audio": "audio",
    "m.file": "document",
    "m.sticker": "sticker",
}
_UNRELATED = Relation()
# A fallback opens with its author's id, which tells it from a blockquote that somebody typed.
_FALLBACK = re.compile(r"> (?:\* )?<@[^\s>]+> ?(.*(?:\n>.*)*+)\n{0,2}")


class Posted:
    """Any kind of message, as text and files."""

    def __init__(self, event: RoomEvent) -> None:
        self.event = event
        self.content = Content.model_validate(event.content)
        self.relation = self.content.relation or _UNRELATED
        self.text = self.content.body or ""  # The sender's own words: no fallback, no file name.
        self.html = ""  # Without its fallback, whose pills address nobody.
        self.fallback = ""  # What the sender claims that the quoted message said.
        self.media: tuple[Media, ...] = ()
        self.unread: tuple[str, ...] = ()
        if self.relation.in_reply_to and (found := _FALLBACK.match(self.text)):
            self.text = self.text[found.end() :]
            self.fallback = re.sub(r"\n> ?", "\n", found[1])
        if event.type == ENCRYPTED or self.content.msgtype == "m.bad.encrypted":
            self.text = ""
            self.unread = ("an encrypted message",)
        elif event.type == "m.reaction":
            self.text = self.relation.key or ""
        else:
            self._read()

    def _read(self) -> None:
        content = self.content
        msgtype = "m.sticker" if self.event.type == "m.sticker" else content.msgtype
        if msgtype in _MEDIA or ((content.url or content.file) and msgtype != "m.text"):
            # The body is the file's name, unless `filename` holds another: then it is a caption.
            name = content.filename or self.text
            self.text = "" if name == self.text else self.text
            self._attach(content, msgtype, name)
        for item in content.gallery or ():
            self._attach(item, item.itemtype, item.filename or item.body)
        if content.formatted_body and content.format == HTML:
            self.html = read_html(content.formatted_body)
            self.text = read_text(self.text, self.html)
            for name, url in inline_images(self.html):
                self._attach(Attachment.read({"url": url}), "m.image", name)
        if poll := content.poll:
            answers = (f"\n- {answer.body}" for answer in poll.answers if answer.body)
            self.text = f"[Poll] {poll.question.body or ''}" + "".join(answers)
        if content.geo_uri and content.geo_uri not in self.text:
            self.text = f"{self.text} ({content.geo_uri})".lstrip()
        if not (self.text or self.media):
            if content.body is None and msgtype == "m.text":
                raise ValueError("a text message needs a body")
            if msgtype != "m.text":
                self.unread = (f"a message of type {msgtype or self.event.type}",)

    def _attach(self, item: Attachment, msgtype: str | None, name: str | None) -> None:
        url = item.file.url if item.file else item.url
        media = Media(
            kind=_MEDIA.get(msgtype),
            content_type=item.mimetype,
            name=name or None,
            id=url,
            url=url,
            message_id=self.event.event_id,
            error=None if url else "the file has no mxc:// address",
        )
        self.media += (EncryptedMedia(**dict(media), file=item.file) if item.file else media,)


def with_new_content(event: RoomEvent, edit: RoomEvent) -> Posted:
    """`event` as an edit rewrites it. An edit's own `body` is only a fallback for old clients."""
    return Posted(event.model_copy(update={"content": edit.content.get("m.new_content")}))
