"""The half that the packaged adapters have in common: from a payload to native messages."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

from channels_demo.toolkit.markdown import parse_markdown
from kernel import (
    Delivered,
    DeliveryInfo,
    Media,
    NotDispatchedError,
    Pacer,
    Part,
    Payload,
    RateLimitedError,
    Styled,
    chunk,
)

Json = dict[str, Any]
W = TypeVar("W", bound="Wire")


class Api(Protocol):
    """A simulator or a live client.

    `call` returns the platform's whole parsed response, errors included, with the seconds of a
    Retry-After header added as `retry_after`. A `Path` in a body is a file to upload. It raises
    `NotDispatchedError` if the request never left, and anything else if that is unknown.
    """

    async def call(self, method: str, body: Json) -> Json: ...


class Wire(BaseModel):
    """The part of a native payload that an adapter reads. Platforms add fields all the time."""

    model_config = ConfigDict(extra="ignore", hide_input_in_errors=True, defer_build=True)

    @classmethod
    def read(cls: type[W], raw: bytes | str | Json) -> W:
        if isinstance(raw, bytes | str | bytearray):
            return cls.model_validate_json(raw)
        return cls.model_validate(raw)


class PackagedAdapter(ABC):
    """Parses, chunks, paces and previews. A platform says how to measure, post, edit and upload.

    Those calls raise `RateLimitedError` when told to wait, `NotDispatchedError` when refused, and
    anything else when the outcome is unknown. `key` is the same each time one call is repeated.
    """

    channel: ClassVar[str]
    limit: ClassVar[int]
    idempotent: ClassVar[bool] = False  # The platform ignores a second post with the same key.
    observe_message_sent = True

    def __init__(
        self, api: Api, *, bot_id: str | int, bot_name: str | None = None, account: str = "default"
    ) -> None:
        self.api, self.account = api, account
        self.bot_id, self.bot_name = str(bot_id), bot_name and bot_name.removeprefix("@")
        self.pacer = Pacer()

    @abstractmethod
    def size(self, piece: Styled) -> int:
        """What a piece counts against `limit`, after markup."""

    @abstractmethod
    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        """Post one message where `info.reply` says, and return its id."""

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        """Replace the text of one of our messages."""
        raise NotDispatchedError(f"{self.channel} cannot edit messages")

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> str | None:
        """Post a local file, and return the message's id."""
        raise NotDispatchedError(f"{self.channel} cannot upload files; give the media a url")

    def pieces(self, text: str) -> list[Styled]:
        """Markdown, as messages that each fit."""
        return list(chunk(parse_markdown(text), self.limit, self.size))

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        """Text first, then media in order: a local file is uploaded, an address is posted."""
        items: list[Styled | Media] = [*self.pieces(payload.text)]
        for media in payload.media:
            if not (media.path or media.url):
                raise NotDispatchedError("media to send needs a path or a url")
            items += [media] if media.path else chunk(media.url or "", self.limit, self.size)

        parts = []
        for number, item in enumerate(items):
            key = f"{info.key}-{number}"
            if isinstance(item, Media):
                parts.append(Part("", partial(self.upload, item, info, key), self.idempotent))
            elif number == 0 and info.preview_id:
                parts.append(Part(item.text, partial(self._replace_draft, item, info, key)))
            else:
                parts.append(Part(item.text, partial(self.post, item, info, key), self.idempotent))
        return await self.pacer.send(parts, info)

    async def _replace_draft(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        edit = partial(self.edit, str(info.preview_id), piece, info, key)
        try:
            await self.pacer.attempt(edit, info, idempotent=True)  # An edit twice is one edit.
        except RateLimitedError:
            raise
        except NotDispatchedError:  # Somebody deleted the draft. The answer is still owed.
            return await self.post(piece, info, key)
        return info.preview_id


class PreviewingAdapter(PackagedAdapter):
    """For a platform where a streamed reply can grow in place."""

    preview_interval = 1.0

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        """A draft is never worth a wait: during a cool-down it is skipped."""
        target = info.reply.target
        # One message's worth is all that is shown, so a long block is not parsed again and again.
        pieces = self.pieces(text[: 2 * self.limit])
        if not pieces or self.pacer.wait_left(target, info.clock):
            return None
        try:
            if info.preview_id is None:
                return await self.post(pieces[0], info, f"{info.key}-draft")
            await self.edit(info.preview_id, pieces[0], info, f"{info.key}-draft{len(text)}")
        except RateLimitedError as error:
            self.pacer.cool_down(target, error.retry_after, info.clock)
            return None
        return info.preview_id
