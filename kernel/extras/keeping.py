"""How a message that started no turn becomes an entry of pending history."""

from collections.abc import Callable
from functools import partial
from uuid import uuid4

from kernel.adapter import LazyMedia, Preflight
from kernel.calls import MaybeAsync, call
from kernel.context import may_see
from kernel.extras.bursts import Received
from kernel.extras.corrections import Corrections
from kernel.extras.envelope import TITLES, format_excerpt, indent
from kernel.extras.supplements import load_media, mark_excerpt, warn_of_gaps
from kernel.facts import Excerpt, Facts
from kernel.history import PendingHistory
from kernel.keys import history_key
from kernel.media import Media, keep_few_images
from kernel.policy import Policy
from kernel.result import Result
from kernel.store import MemoryStore, Store


class HistoryWindow(PendingHistory):
    """Pending history with the means to write it, for the kernel and for a channel's own use."""

    def __init__(self, store: Store | None = None) -> None:
        super().__init__(store or MemoryStore())

    async def keep(
        self, messages: list[Received], result: Result, corrections: Corrections, wait: bool
    ) -> None:
        """Each message of a burst is an entry of its own, so that it can be corrected alone."""
        for facts, early, _ in await corrections.apply(result, messages):
            window = history_key(facts, early.history.key)
            if await self._keep(window, facts, early, result, wait):
                result.kept_in_history = True
                await corrections.watch(result, facts.message_id, window)

    async def _keep(
        self, window: str, facts: Facts, early: Preflight, result: Result, wait: bool
    ) -> bool:
        """Keep a message that started no turn. Of its files, only images are loaded."""
        policy = result.policy
        options = early.history
        group = result.facts.access.group if result.facts else None
        entry = Excerpt(
            id=facts.message_id,
            sender=facts.sender,
            body=_history_text(facts, policy),
            media=facts.media,
            timestamp=facts.timestamp,
            unread=facts.message.unread,
            sender_allowed=group is None or group.sender_allowed,
        )
        warn_of_gaps(result, [entry])
        most = policy.history_media_limit if options.media_limit is None else options.media_limit
        loader = partial(early.images, most) if early.images else early.media
        may_have_images = not facts.media or any(map(_may_be_image, facts.media))
        images = None
        # G13: the room waits for this download, so there is none for a sender who is not allowed.
        if callable(loader) and may_have_images and entry.sender_allowed:
            images = partial(load_media, loader, facts.media, result)
        return await self.record(
            window,
            entry,
            limit=policy.history_limit if options.limit is None else options.limit,
            media=images,
            media_limit=most,
            should_record=options.should_record,
            wait=wait,
        )

    async def record(
        self,
        key: str,
        entry: Excerpt,
        *,
        limit: int = 50,
        media: LazyMedia | None = None,
        media_limit: int = 4,
        should_record: Callable[[], MaybeAsync[bool]] | None = None,
        wait: bool = True,
    ) -> bool:
        """Keep an entry. `media` is called only if it will be kept. Returns whether it was."""
        if limit < 1 or (should_record and not await call(should_record)):
            return False
        files = entry.media
        if media and media_limit:
            files = tuple(await call(media)) or files
            # A download takes time, and the message may be withdrawn meanwhile.
            if should_record and not await call(should_record):
                return False
        if not (files or entry.body.strip() or entry.unread):
            return False
        if files or not entry.id:
            files = keep_few_images(files, media_limit)
            entry = entry.replace(id=entry.id or uuid4().hex, media=files)
        await self.store.append_history(key, entry, limit, wait)
        return True

    async def build_pending_context(
        self,
        key: str,
        current: str,
        format_entry: Callable[[Excerpt], str] | None = None,
        limit: int | None = None,
    ) -> str:
        """The newest entries and then the current message, for a channel that writes its own."""
        entries = await self.pending(key)
        if limit is not None:
            entries = entries[max(len(entries) - limit, 0) :]
        if not entries:
            return current
        lines = [indent(format_entry(e)) if format_entry else format_excerpt(e) for e in entries]
        return "\n".join([TITLES["history"], *lines, "[Current message]", indent(current)])


def _may_be_image(item: Media) -> bool:
    return item.category in ("image", "unknown")


def _history_text(facts: Facts, policy: Policy) -> str:
    """A forward is marked as one, or its words would read as the sender's own."""
    text = facts.message.text
    forward = facts.supplemental and facts.supplemental.forwarded
    if not forward:
        return text
    if not forward.body:  # The platform gave the forwarded words as the message itself.
        return f"[Forwarded] {text}".strip()
    is_shown = may_see(policy.context_visibility, "forwarded", mark_excerpt(facts, policy, forward))
    words = forward.body if is_shown else "(withheld by the policy)"
    return f"{text} [Forwarded] {words}".strip()
