"""From a reply to a platform's own calls: Markdown, pieces, files, drafts and deletion."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from channels_demo.toolkit.draft_rate import DraftRate
from channels_demo.toolkit.markdown import parse_markdown
from channels_demo.toolkit.packaged import GoneError
from kernel import (
    Delivered,
    DeliveryInfo,
    Media,
    NotDispatchedError,
    Pacer,
    Part,
    Payload,
    RateLimitedError,
    RefusedError,
    Styled,
)
from kernel.extras.limits import mend

# A draft shows one message's worth, so a long block need not be parsed whole again and again.
MAX_DRAFT_CHARACTERS = 32_000


@dataclass(kw_only=True)
class Outbound:
    """An adapter holds one, made from its own calls, and hands it `deliver`, `preview`, `delete`.

    The calls raise `RateLimitedError` when told to wait, `RefusedError` when a repeat would be
    refused too, `GoneError` when the message that they name is deleted, `NotDispatchedError` when
    a repeat may pass, and anything else when the outcome is unknown. Their last argument is a key,
    which is the same each time one call is repeated.
    """

    split: Callable[[Styled, DeliveryInfo], Sequence[Styled]]  # A text as messages that each fit.
    post: Callable[[Styled, DeliveryInfo, str], Awaitable[str | None]]  # Returns the message's id.
    edit: Callable[[str, Styled, DeliveryInfo, str], Awaitable[None]] | None = None
    upload: Callable[[Media, DeliveryInfo, str], Awaitable[str | None]] | None = None
    remove: Callable[[str, DeliveryInfo], Awaitable[None]] | None = None
    shown: Callable[[Styled], str] = attrgetter("text")  # What people read of a piece.
    idempotent: bool = False  # The platform ignores a second post with the same key.
    rate: DraftRate = field(default_factory=DraftRate)
    pacer: Pacer = field(default_factory=Pacer)

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        """Text first, then media in order: a local file is uploaded, an address is posted."""
        items: list[Styled | Media] = [*self.split(parse_markdown(payload.text), info)]
        for media in payload.media:
            items += self._attached(media, info)
        parts = []
        outdated: list[str] = []  # A draft that could not be edited, and is to be removed.
        for number, item in enumerate(items):
            key = f"{info.key}-{number}"
            if isinstance(item, Media):
                assert self.upload
                parts.append(Part("", partial(self.upload, item, info, key), self.idempotent))
            elif number == 0 and info.preview_id:
                replace = partial(self._replace_draft, item, info, key, outdated)
                parts.append(Part(self.shown(item), replace))
            else:
                post = partial(self.post, item, info, key)
                parts.append(Part(self.shown(item), post, self.idempotent))
        self.rate.count(info, calls=len(parts))
        delivered = await self.pacer.send(parts, info)
        for draft in outdated:
            with suppress(Exception):  # The reply has arrived, and must not be reported as failed.
                await self.delete(draft, info)
        return delivered

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        """Post or edit the draft. A rate limit skips it, since a wait would slow the agent."""
        target = info.reply.target
        if self.pacer.wait_left(target, info.clock) or not self.rate.allows(info):
            return None
        pieces = self.split(parse_markdown(text[:MAX_DRAFT_CHARACTERS]), info)
        if not pieces:
            return None
        self.rate.count(info)
        try:
            if info.preview_id is None:
                return await self._post_draft(pieces[0], info)
            await self._edit_draft(pieces[0], info, f"{info.key}-draft{len(text)}")
        except RateLimitedError as error:
            self.pacer.cool_down(target, error.retry_after, info.clock)
            return None
        return info.preview_id

    async def delete(self, message_id: str, info: DeliveryInfo) -> None:
        """Remove a message that `deliver` or `preview` made. It is no error if that is gone."""

        async def remove() -> None:
            if self.remove is None:
                raise RefusedError(f"{info.context.channel} cannot delete messages")
            with suppress(GoneError):
                await self.remove(message_id, info)

        # The pacer notes in `info` that something may have been sent, so it gets a copy.
        await self.pacer.attempt(remove, copy(info), idempotent=True)

    def _attached(self, media: Media, info: DeliveryInfo) -> Sequence[Styled | Media]:
        if media.path and self.upload:
            return [media]
        if media.url:
            return self.split(Styled(mend(media.url)), info)
        if self.upload:
            raise RefusedError("media to send needs a path or a url")
        raise RefusedError(f"{info.context.channel} cannot upload files; give the media a url")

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
            raise LookupError(f"{info.context.channel} gave no id for the draft")
        return id

    async def _edit_draft(self, piece: Styled, info: DeliveryInfo, key: str) -> None:
        if self.edit is None:
            raise RefusedError(f"{info.context.channel} cannot edit messages")
        await self.edit(str(info.preview_id), piece, info, key)

    async def _replace_draft(
        self, piece: Styled, info: DeliveryInfo, key: str, outdated: list[str]
    ) -> str | None:
        """Edit the draft. If it is deleted or locked, post the text that people cannot see."""
        edit = partial(self._edit_draft, piece, info, key)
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
