"""The finalize stage, step by step."""

import asyncio
from collections.abc import Awaitable
from functools import partial

from kernel import gates
from kernel.access import Access
from kernel.admission import Admission
from kernel.calls import finish, is_awaitable
from kernel.delivery.contract import NoDelivery
from kernel.errors import InboundError
from kernel.facts import Excerpt, Facts, Message, ReplyPlan
from kernel.history import ids_of
from kernel.keys import room_key
from kernel.limits import QUEUE_FULL
from kernel.model import unchecked
from kernel.result import Result
from kernel.run import Run
from kernel.sessions import JOINED_THREADS
from kernel.supplements import history_text, load_media


async def remember(run: Run) -> None:
    """Settle pending history, and note a thread that the bot has spoken in.

    These writes share a commit with the claim's, which comes next and waits for them all.
    """
    result, history = run.result, run.inbound.history
    admission, wait = result.admission, not run.claims
    if run.borrowed:
        # A reply that was resumed after a restart was written without the newer entries.
        read = run.outbox.turn.history if run.outbox else list(ids_of(run.borrowed))
        await history.settle(run.history_key(), run.borrowed, () if result.error else read, wait)
    if (sort := result.event_class) and sort.retracts and (room := run.event.conversation_id):
        if run.arrival:
            await run.arrival.wait()  # The message itself may still be on its way in.
        room = room_key(result.channel, result.account, room)
        await run.inbound.store.retract_history(room, sort.retracts)
    if admission.record_history and not (result.error or run.turn):
        access = result.access or await _access_of_early_drop(run)
        result.kept_in_history = access is not None and await _keep(run, access, wait)

    if run.thread and _was_visible(run):
        thread = run.thread_key(run.facts.reply.message_thread_id)
    elif admission.reason == "self" and (result.given or _adopt_early_facts(run)):  # Its echo.
        thread = run.thread_key(run.facts.conversation.thread_id)
    else:
        return
    if thread:
        await run.inbound.store.put(JOINED_THREADS, thread, run.now, wait)


def _keep(run: Run, access: Access, wait: bool) -> Awaitable[bool]:
    facts, event, policy, early = run.facts, run.event, run.result.policy, run.early
    group = access.group
    entry = {
        "id": event.id,
        "sender": facts.sender,
        "body": history_text(run),
        "media": facts.media,
        "timestamp": event.timestamp or facts.timestamp,
        "sender_allowed": group is None or group.sender_allowed,
    }
    options = early.history
    own_limit, own_media_limit = options.limit, options.media_limit
    return run.inbound.history.record(
        run.history_key(),
        unchecked(Excerpt, entry),
        limit=policy.history_limit if own_limit is None else own_limit,
        media=partial(load_media, run) if run.burst or callable(early.media) else None,
        media_limit=policy.history_media_limit if own_media_limit is None else own_media_limit,
        should_record=options.should_record,
        wait=wait,
    )


async def _access_of_early_drop(run: Run) -> Access | None:
    """An adapter that drops a message early cannot slip it past the policy into history."""
    if run.result.given is None and not _adopt_early_facts(run):
        facts = await run.expect_facts(run.adapter.resolve(run.event))
        if isinstance(facts, Admission):
            return None
        run.adopt(facts)
    await run.find_standing()
    objections = (gate(run.standing) for gate in gates.GATES)
    may_keep = all(each is None or each.record_history for each in objections)
    return run.standing.access if may_keep else None


def _adopt_early_facts(run: Run) -> Facts | None:
    sender, where = run.early.sender, run.early.conversation
    if sender is None or where is None:
        return None
    reply, message = ReplyPlan(to=where.id), Message(raw_body=run.event.raw_text)
    return run.adopt(Facts(sender=sender, conversation=where, reply=reply, message=message))


async def settle_claims(run: Run) -> None:
    """Let a redelivery run again only if this run failed, and nothing would be doubled."""
    result = run.result
    if result.error or result.admission is QUEUE_FULL:
        resumable = run.outbox and (run.interrupt or run.outbox.is_owed)
        if resumable or not (result.merged_into or result.kept_in_history or _was_visible(run)):
            _release(run)
            return
    try:
        await run.inbound.dedupe.keep(run.claims, run.now)
    except BaseException:
        # Its entry, or its echo's thread, may have gone down with the claim.
        if result.kept_in_history or result.admission.reason == "self":
            result.kept_in_history = False
            _release(run)
        raise
    if run.outbox:
        await run.outbox.close()


def _release(run: Run) -> None:
    run.result.retryable = True
    run.inbound.dedupe.release(run.claims)


def _was_visible(run: Run) -> bool:
    if run.prepared:
        return "dispatch" in run.result.seconds and not run.is_silent
    return any(each.may_be_visible for each in run.result.deliveries)


async def let_go(run: Run) -> None:
    """Leave every queue; then call the adapter's `finalize`, or a prepared reply's callback."""
    result = run.result
    if run.turn:
        _start_observers(run)  # Before the queues move, so that they keep their order too.
        run.turn.leave()
        if run.thread:
            run.thread.leave()
    if run.arrival:
        run.arrival.leave()
    if run.burst:
        run.burst.finished.set()

    if hook := getattr(run.adapter, "finalize", None):
        work = hook(result)
    elif run.on_pre_dispatch_failure and result.error and "dispatch" not in result.seconds:
        work = run.on_pre_dispatch_failure(result.error)
    else:
        return
    if work is not None and is_awaitable(type(work)):
        await finish(work)


def _start_observers(run: Run) -> None:
    context = run.result.context
    if context and context.route.observers and not (run.result.retryable or run.interrupt):
        watchers = (_observe(run, name) for name in context.route.observers)
        run.observers = asyncio.gather(*watchers, return_exceptions=True)


async def _observe(run: Run, agent: str) -> Result:
    route = run.result.routing.route_to(agent, run.context, run.context, "observer")
    context = run.context.replace(route=route, admission=Admission.observe_only())
    try:
        return await run.inbound.dispatch_reply(context, NoDelivery())
    except InboundError as error:
        run.result.warn(f"observer {agent}", error.__cause__ or error)
        return error.result


STEPS = (remember, settle_claims, let_go)
