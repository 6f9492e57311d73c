"""From a reply to a platform's own calls: Markdown, pieces, files, drafts and deletion."""

import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter

from channels_demo.toolkit.api import GoneError
from channels_demo.toolkit.draft_rate import DraftRate
from channels_demo.toolkit.markdown import parse_markdown
from kernel import (
    Delivered,
    DeliveryInfo,
    Media,
    NotDispatchedError,
    Offer,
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


class _DraftUnusableError(NotDispatchedError):
    """The draft is deleted or locked, so its text has to be posted."""


async def _refuse(*args: object) -> None:
    raise RefusedError("this platform cannot change a message that is sent")


@dataclass(kw_only=True)
class Outbound:
    """An adapter makes one from its own calls, and passes its sending hooks on to it.

    The calls raise `RateLimitedError` when told to wait, `RefusedError` when a repeat would be
    refused too, `GoneError` when the message that they name is deleted, `NotDispatchedError` when
    a repeat may pass, and anything else when the outcome is unknown. Their last argument is a key,
    which is the same each time one call is repeated. `post` and `edit` leave their message with
    exactly the buttons in `info.buttons`.
    """

    split: Callable[[Styled, DeliveryInfo], Sequence[Styled]]  # A text as messages that each fit.
    post: Callable[[Styled, DeliveryInfo, str], Awaitable[str | None]]  # Returns the message's id.
    edit: Callable[[str, Styled, DeliveryInfo, str], Awaitable[None]] = _refuse
    upload: Callable[[Media, DeliveryInfo, str], Awaitable[str | None]] | None = None
    remove: Callable[[str, DeliveryInfo], Awaitable[None]] = _refuse
    shown: Callable[[Styled], str] = attrgetter("text")  # What people read of a piece.
    idempotent: bool | float = False  # For how many seconds the platform ignores a repeated key.
    rate: DraftRate = field(default_factory=DraftRate)
    pacer: Pacer = field(default_factory=Pacer)

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        """Text first, then media in order: a local file is uploaded, an address is posted."""
        pieces = self.split(parse_markdown(payload.text), info)
        items: list[Styled | Media] = [*pieces]
        for media in payload.media:
            items += self._attached(media, info)
        parts = []
        without_buttons = replace(info, buttons={}) if info.buttons else info
        for number, item in enumerate(items):
            key = f"{info.key}-{number}"
            own = info if number == len(pieces) - 1 else without_buttons
            if isinstance(item, Media):
                assert self.upload
                parts.append(Part("", partial(self.upload, item, own, key), self.idempotent))
            elif number == 0 and info.preview_id:
                finish = partial(self._replace_draft, item, own, f"{key}-edit")
                parts.append(Part(self.shown(item), finish))
            else:
                post = partial(self.post, item, own, key)
                parts.append(Part(self.shown(item), post, self.idempotent))
        self.rate.count(info, calls=len(parts))
        try:
            return await self.pacer.send(parts, info)
        except _DraftUnusableError:
            draft = str(info.preview_id)
        # A post is not harmless to repeat as an edit is, so the outbox must see it as a post.
        info.preview_id = None
        delivered = await self.deliver(payload, info)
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
            await self.edit(info.preview_id, pieces[0], info, f"{info.key}-draft{len(text)}")
        except RateLimitedError as error:
            self.pacer.cool_down(target, error.retry_after, info.clock)
            return None
        return info.preview_id

    async def delete(self, message_id: str, info: DeliveryInfo) -> None:
        """Remove a message that `deliver` or `preview` made. It is no error if that is gone."""

        async def remove() -> None:
            with suppress(GoneError):
                await self.remove(message_id, info)

        # The pacer notes in `info` that something may have been sent, so it gets a copy.
        await self.pacer.attempt(remove, copy(info), idempotent=math.inf)

    async def show_choice(self, offer: Offer, info: DeliveryInfo) -> None:
        """Put what was chosen under the question, in place of its buttons or its list."""
        *earlier, question = self.split(parse_markdown(offer.text), info)
        noted = Styled(f"{question.text}\n\n{offer.note}", question.spans)
        fits = len(self.split(noted, info)) == 1
        # A piece that was refused or in doubt has no id, and an edit could then overwrite another.
        is_known = len(offer.message_ids) > len(earlier)
        if is_known:
            id = offer.message_ids[len(earlier)]
            edit = partial(self.edit, id, noted if fits else question, info, info.key)
            await self.pacer.attempt(edit, info, idempotent=math.inf)
        if not (is_known and fits):
            post = partial(self.post, Styled(offer.note), info, f"{info.key}-note")
            await self.pacer.attempt(post, info, idempotent=self.idempotent)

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
            try:
                id = await self.pacer.attempt(post, info, idempotent=self.idempotent)
            except NotDispatchedError:
                raise error from None  # The first attempt may still have arrived.
        if id is None:
            raise LookupError(f"{info.context.channel} gave no id for the draft")
        return id

    async def _replace_draft(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        """Edit the draft. One that is locked will do, if it says the same already."""
        edit = partial(self.edit, str(info.preview_id), piece, info, key)
        try:
            await self.pacer.attempt(edit, info, idempotent=math.inf)  # A repeat is harmless.
        except RefusedError as error:
            is_current = parse_markdown((info.preview_text or "").strip()) == piece
            if isinstance(error, GoneError) or info.buttons or not is_current:
                raise _DraftUnusableError from error
        return info.preview_id
