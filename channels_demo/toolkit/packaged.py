"""The half that the packaged adapters have in common: from a payload to native messages."""

import asyncio
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar, get_args

from channels_demo.toolkit.event_classes import MESSAGE
from channels_demo.toolkit.markdown import parse_markdown
from channels_demo.toolkit.mistakes import checked_id as checked_id
from kernel import (
    Admission,
    Conversation,
    Delivered,
    DeliveryInfo,
    Event,
    EventClass,
    Media,
    NotDispatchedError,
    Pacer,
    Part,
    Payload,
    Preflight,
    RateLimitedError,
    RefusedError,
    Sender,
    Styled,
    chunk,
    utf8_bytes,
)
from kernel.adapter import LazyMedia
from kernel.extras.limits import mend
from kernel.extras.safe_text import describe
from kernel.facts import ReplyMode

Json = dict[str, Any]
Download = Callable[[Media], Awaitable[Media]]  # Returns a copy with its `path` set.
ImageLoader = Callable[[int], Awaitable[list[Media]]]  # Takes how many to download.

Mode = TypeVar("Mode", bound=ReplyMode | None)

_SELF = Admission.drop("self")


class GoneError(RefusedError):
    """The message that a call names has been deleted."""


class Api(Protocol):
    """A simulator or a live client.

    `call` returns the platform's whole parsed response, errors included, with the seconds of a
    Retry-After header added as `retry_after`. A `Path` in a body is a file to upload. It raises
    `NotDispatchedError` if the request never left, and anything else if that is unknown.
    """

    async def call(self, method: str, body: Json) -> Json: ...


class PackagedAdapter(ABC):
    """Parses, chunks, paces and previews. A platform says how to measure, post, edit and upload.

    Those calls raise `RateLimitedError` when told to wait, `RefusedError` when a repeat would be
    refused too, `NotDispatchedError` when it might not be, and anything else when the outcome is
    unknown. If the platform is `idempotent`, `key` is the same each time one call is repeated.
    """

    channel: ClassVar[str]
    limit: ClassVar[int]
    idempotent: ClassVar[bool] = False  # The platform ignores a second post with the same key.
    uploads: ClassVar[bool] = True
    durable = True

    def __init__(
        self,
        api: Api,
        bot_id: str | int,
        bot_name: str | None = None,
        account: str = "default",
        reply_mode: ReplyMode | None = None,
        download: Download | None = None,
    ) -> None:
        if reply_mode not in (None, *get_args(ReplyMode)):
            modes = ", ".join(get_args(ReplyMode))
            raise ValueError(f"reply_mode is one of {modes}; not {reply_mode!r}")
        self.api = api
        self.account = account
        self.bot_id = str(bot_id)
        self.bot_name = bot_name and bot_name.removeprefix("@")
        self.reply_mode = reply_mode
        self.download = download
        self.pacer = Pacer()

    def classify(self, event: Event) -> EventClass:
        """`ingest` has put the class in `raw`, or in `raw.sort`. Anything else is a message."""
        raw = event.raw
        return raw if type(raw) is EventClass else getattr(raw, "sort", MESSAGE)

    def loader(self, media: tuple[Media, ...]) -> LazyMedia | None:
        """For a `Preflight`: downloads these files if the kernel turns out to need them."""
        return partial(_download_all, self.download, media) if self.download and media else None

    def image_loader(self, media: tuple[Media, ...]) -> ImageLoader | None:
        """The same for a message that is kept as history, which has use only for a few images."""
        return partial(_download_images, self.download, media) if self.download and media else None

    def size(self, piece: Styled) -> int:
        """What a piece counts against `limit`, after markup."""
        return utf8_bytes(piece)

    def shown(self, piece: Styled) -> str:
        """What people read of a piece."""
        return piece.text

    @abstractmethod
    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        """Post one message where `info.reply` says, and return its id."""

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        """Replace the text of one of our messages."""
        raise RefusedError(f"{self.channel} cannot edit messages")

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> str | None:
        """Post a local file, and return the message's id."""
        raise RefusedError(f"{self.channel} cannot upload files; give the media a url")

    def pieces(self, whole: Styled, info: DeliveryInfo) -> list[Styled]:
        """A text as messages that each fit."""
        return list(chunk(whole, self.limit, self.size))

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        """Text first, then media in order: a local file is uploaded, an address is posted."""
        items: Sequence[Styled | Media] = self.pieces(parse_markdown(payload.text), info)
        for media in payload.media:
            items = [*items, *self._attached(media, info)]
        parts = []
        outdated: list[str] = []  # A draft that could not be edited, and is to be removed.
        idempotent = self.idempotent
        for number, item in enumerate(items):
            key = f"{info.key}-{number}" if idempotent else ""
            if not isinstance(item, Styled):
                parts.append(Part("", partial(self.upload, item, info, key), idempotent))
            elif number == 0 and info.preview_id:
                replace = partial(self._replace_draft, item, info, key, outdated)
                parts.append(Part(self.shown(item), replace))
            else:
                parts.append(
                    Part(self.shown(item), partial(self.post, item, info, key), idempotent)
                )
        delivered = await self.pacer.send(parts, info)
        for draft in outdated:
            await self._discard_draft(draft, info)
        return delivered

    async def _discard_draft(self, id: str, info: DeliveryInfo) -> None:  # noqa: B027
        """Called for a draft that the reply has not replaced. Only some platforms can remove it."""

    def _attached(self, media: Media, info: DeliveryInfo) -> Sequence[Styled | Media]:
        if media.path and self.uploads:
            return [media]
        if media.url:
            return self.pieces(Styled(mend(media.url)), info)
        if self.uploads:
            raise RefusedError("media to send needs a path or a url")
        raise RefusedError(f"{self.channel} cannot upload files; give the media a url")

    async def _replace_draft(
        self, piece: Styled, info: DeliveryInfo, key: str, outdated: list[str]
    ) -> str | None:
        """Edit the draft. If it is deleted or locked, post the text that people cannot see."""
        edit = partial(self.edit, str(info.preview_id), piece, info, key)
        try:
            await self.pacer.attempt(edit, info, idempotent=True)  # Repeating an edit is harmless.
        except RefusedError as error:
            is_current = parse_markdown((info.preview_text or "").strip()) == piece
            if isinstance(error, GoneError) or not is_current:
                # An earlier attempt may have used `key` for an edit, and a repeat would be ignored.
                id = await self.post(piece, info, f"{key}-new")
                outdated.append(str(info.preview_id))
                return id
        return info.preview_id


class PreviewingAdapter(PackagedAdapter):
    """For a platform where a streamed reply can grow in place."""

    preview_interval = 1.0

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        """Post or edit the draft. A cool-down skips it, since a wait would slow the agent."""
        target = info.reply.target
        # One message's worth is all that is shown, so a long block is not parsed again and again.
        pieces = self.pieces(parse_markdown(text[: 2 * self.limit]), info)
        if not pieces or self.pacer.wait_left(target, info.clock):
            return None
        try:
            if info.preview_id is None:
                return await self._post_draft(pieces[0], info)
            await self.edit(info.preview_id, pieces[0], info, f"{info.key}-draft{len(text)}")
        except RateLimitedError as error:
            self.pacer.cool_down(target, error.retry_after, info.clock)
            return None
        return info.preview_id

    async def _post_draft(self, piece: Styled, info: DeliveryInfo) -> str:
        """Post a draft and return its id, which the reply needs in order to replace it."""
        post = partial(self.post, piece, info, f"{info.key}-draft")
        try:
            id = await post()
        except Exception as error:
            if isinstance(error, NotDispatchedError) or not self.idempotent:
                raise
            id = await self.pacer.attempt(post, info, idempotent=True)
        if id is None:
            raise LookupError(f"{self.channel} gave no id for the draft")
        return id


class DeletingAdapter(PackagedAdapter):
    """For a platform where the bot can remove its own messages."""

    @abstractmethod
    async def remove(self, id: str, info: DeliveryInfo) -> None:
        """Make the call that deletes one of our messages. Raise `GoneError` if there is none."""

    async def delete(self, message_id: str, info: DeliveryInfo) -> None:
        """Remove a message that `deliver` or `preview` made. It is no error if that is gone."""

        async def remove() -> None:
            with suppress(GoneError):
                await self.remove(message_id, info)

        # The pacer notes in `info` that something may have been sent, so it gets a copy.
        await self.pacer.attempt(remove, copy(info), idempotent=True)

    async def _discard_draft(self, id: str, info: DeliveryInfo) -> None:
        with suppress(Exception):  # The reply has arrived, and must not be reported as failed.
            await self.delete(id, info)


def checked_mode(reply_mode: Mode) -> Mode:
    """The `reply_mode` option, or an error that lists the modes."""
    if reply_mode not in (None, *get_args(ReplyMode)):
        modes = ", ".join(get_args(ReplyMode))
        raise ValueError(f"reply_mode is one of {modes}; not {reply_mode!r}")
    return reply_mode


def lazy_files(
    download: Download | None,
    media: Sequence[Media],
    quoted: Sequence[Media] = (),
    forwarded: Sequence[Media] = (),
    **more: Any,
) -> Preflight:
    """A `Preflight` that downloads the files of a message, its quote or its forward if needed."""
    if download and media:
        more["media"] = partial(_download_all, download, tuple(media))
        more["images"] = partial(_download_images, download, tuple(media))
    if download and quoted:
        more["quote_media"] = partial(_download_all, download, tuple(quoted))
    if download and forwarded:
        more["forwarded_media"] = partial(_download_all, download, tuple(forwarded))
    return Preflight(**more)


def own_echo(sender: Sender, conversation: Conversation) -> Preflight:
    """Drops one of the bot's own posts, and tells the kernel which thread it has spoken in."""
    return Preflight(admission=_SELF, sender=sender, conversation=conversation)


@contextmanager
def unseen(what: str) -> Iterator[None]:
    """Around a call that shows nothing, such as an upload: however it fails, nothing was sent."""
    try:
        yield
    except NotDispatchedError:  # It may be a RefusedError or a RateLimitedError, and stays one.
        raise
    except Exception as error:
        raise NotDispatchedError(f"{what} failed ({describe(error)})") from error


async def file_size(path: Path) -> int:
    """The size of a file to upload, or a refusal that names it."""
    return await asyncio.to_thread(_readable_size, path)


def _readable_size(path: Path) -> int:
    try:
        status = path.stat()
    except OSError as error:
        raise RefusedError(f"cannot read {path.name}: {error.strerror}") from None
    except ValueError:
        raise RefusedError(f"cannot read {path.name!r}: no file can have that name") from None
    if not stat.S_ISREG(status.st_mode):
        raise RefusedError(f"cannot read {path.name}: it is not a file")
    if not os.access(path, os.R_OK):
        raise RefusedError(f"cannot read {path.name}: Permission denied")
    return status.st_size


async def _download_all(download: Download, media: tuple[Media, ...]) -> list[Any]:
    """Download every file. One that fails leaves its error in its place, and the rest go on."""

    async def fetch(item: Media) -> Media:
        return await download(item) if item.id or item.url else item

    return await asyncio.gather(*map(fetch, media), return_exceptions=True)


async def _download_images(download: Download, media: tuple[Media, ...], most: int) -> list[Any]:
    wanted = [item for item in media if item.category == "image"][:most]
    loaded = dict(zip(wanted, await _download_all(download, tuple(wanted)), strict=True))
    return [loaded.get(item, item) for item in media]
