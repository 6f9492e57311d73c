"""The finalize stage, step by step."""

import asyncio
from functools import partial

from kernel import gates
from kernel.admission import Admission
from kernel.calls import finish, is_awaitable
from kernel.delivery.contract import NoDelivery
from kernel.errors import InboundError
from kernel.facts import Excerpt, Facts, Message, ReplyPlan
from kernel.keys import room_key
from kernel.limits import QUEUE_FULL
from kernel.result import Result
from kernel.run import Run, thread_key
from kernel.sessions import JOINED_THREADS
from kernel.supplements import history_text, load_media


async def settle_history(run: Run) -> None:
    """Clear what a good turn read, hand back what a failed one did, or keep this message."""
    result, history = run.result, run.inbound.history
    if run.borrowed:
        # A reply that was resumed after a restart was written without the newer entries.
        read = run.outbox.turn.history if run.outbox else [entry.id for entry in run.borrowed]
        await history.settle(run.history_key, run.borrowed, () if result.error else read)
    if (sort := result.event_class) and sort.retracts and (room := run.event.conversation_id):
        await run.wait_for_earlier_events()  # The message itself may still be on its way in.
        room = room_key(result.channel, result.account, room)
        await run.inbound.store.retract_history(room, sort.retracts)
    if result.error or result.admission.runs_agent or not result.admission.record_history:
        return
    if result.facts is None and not await _may_keep_early_drop(run):
        return
    facts, policy, options = run.facts, result.policy, run.early.history
    group = facts.access.group
    entry = Excerpt(
        id=facts.message_id,
        sender=facts.sender,
        body=history_text(run),
        media=facts.media,
        timestamp=facts.timestamp,
        sender_allowed=group is None or group.sender_allowed,
    )
    own_media_limit = options.media_limit
    result.kept_in_history = await history.record(
        run.history_key,
        entry,
        limit=policy.history_limit if options.limit is None else options.limit,
        media=partial(load_media, run) if run.burst or callable(run.early.media) else None,
        media_limit=policy.history_media_limit if own_media_limit is None else own_media_limit,
        should_record=options.should_record,
    )


async def _may_keep_early_drop(run: Run) -> bool:
    """An adapter that drops a message early cannot slip it past the policy into history."""
    if run.result.resolved is None and not _adopt_early_facts(run):
        await run.ask_for_facts()
    if run.result.resolved is None:
        return False
    await run.wait_for_earlier_events()
    await run.complete_facts()
    objections = (gate(run.facts, run.result.policy) for gate in gates.GATES)
    return all(each is None or each.record_history for each in objections)


def _adopt_early_facts(run: Run) -> Facts | None:
    sender, where = run.early.sender, run.early.conversation
    if sender is None or where is None:
        return None
    reply, message = ReplyPlan(to=where.id), Message(raw_body=run.event.raw_text)
    return run.adopt(Facts(sender=sender, conversation=where, reply=reply, message=message))


async def note_thread(run: Run) -> None:
    """Remember a thread that the bot has spoken in, from its reply or from its echo."""
    result, thread = run.result, None
    if run.thread and _was_visible(run):
        thread = thread_key(run.facts, run.facts.reply.message_thread_id)
    elif result.admission.reason == "self" and (
        facts := result.resolved or _adopt_early_facts(run)
    ):
        thread = thread_key(facts, facts.conversation.thread_id)
    if thread:
        await run.inbound.store.put(JOINED_THREADS, thread, run.now)


async def settle_claims(run: Run) -> None:
    """Let a redelivery run again only if this run failed, and nothing would be doubled."""
    result, dedupe = run.result, run.inbound.dedupe
    failed = result.error is not None or result.admission is QUEUE_FULL
    resumable = run.outbox and (run.interrupt or run.outbox.is_owed)
    untouched = not (result.merged_into or result.kept_in_history or _was_visible(run))
    if failed and (untouched or resumable):
        result.retryable = True
        dedupe.release(*run.claims)
    else:
        await dedupe.keep(run.claims, run.now)
        if run.outbox:
            await run.outbox.close()


def _was_visible(run: Run) -> bool:
    if run.prepared:
        return "dispatch" in run.result.trace.stages and not run.is_silent
    return any(each.may_be_visible for each in run.result.deliveries)


async def let_others_go(run: Run) -> None:
    """Start the observers, then leave every queue. In that order, they keep theirs too."""
    context = run.result.context
    if context and context.route.observers and not (run.result.retryable or run.interrupt):
        watchers = (_observe(run, name) for name in context.route.observers)
        run.observers = asyncio.gather(*watchers, return_exceptions=True)
    for ticket in (run.arrival, run.turn, run.thread):
        if ticket:
            ticket.leave()
    if run.burst:
        run.burst.finished.set()


async def _observe(run: Run, agent: str) -> Result:
    route = run.result.routing.route_to(agent, run.context, "observer")
    context = run.context.replace(route=route, admission=Admission.observe_only())
    try:
        return await run.inbound.dispatch_reply(context, NoDelivery())
    except InboundError as error:
        run.result.warn(f"observer {agent}", error.__cause__ or error)
        return error.result


async def tell_the_channel(run: Run) -> None:
    """Call the adapter's `finalize`, or a prepared reply's failure callback."""
    result = run.result
    if hook := getattr(run.adapter, "finalize", None):
        work = hook(result)
    elif run.on_pre_dispatch_failure and result.error and "dispatch" not in result.trace.stages:
        work = run.on_pre_dispatch_failure(result.error)
    else:
        return
    if is_awaitable(type(work)):
        await finish(work)


STEPS = (settle_history, note_thread, settle_claims, let_others_go, tell_the_channel)
