"""What the kernel says by itself, through the same hooks and adapter as an agent's reply."""

from dataclasses import dataclass

from kernel.admission import Admission
from kernel.context import build_context
from kernel.delivery.dispatcher import Dispatcher
from kernel.extras.hooks import Hooks
from kernel.extras.pairing import Pairing
from kernel.facts import Facts
from kernel.order import Place, Queues


async def say(dispatcher: Dispatcher, facts: Facts, text: str | None) -> None:
    await dispatcher.run(build_context(facts), lambda _: text)


@dataclass
class Refusals:
    """Sends a stranger a pairing code, and tells an admitted sender why nothing happens."""

    pairing: Pairing
    queues: Queues

    async def tell(
        self, dispatcher: Dispatcher, facts: Facts, verdict: Admission, arrival: Place
    ) -> None:
        notice = verdict.notice
        if verdict.reason == "command_not_allowed" and not facts.message.is_for_others:
            notice = f"You may not use {facts.message.first_word} here."
            if facts.message.first_word == "/status":  # An operator needs it to change that.
                notice += f" Your id is `{facts.channel}:{facts.sender.id}`."
        if not (notice or verdict.reason == "pairing_required"):
            return
        sending = "notice", facts.channel, facts.account, facts.sender.id
        if facts.is_silent or facts.sender.is_bot or sending in self.queues:
            return
        arrival.leave()  # G13: a slow notice holds up nobody, and a sender gets one at a time.
        try:
            with self.queues.join(*sending):
                if notice:
                    await say(dispatcher, facts, notice)
                else:
                    await self._offer_pairing(dispatcher, facts)
        except Exception as error:  # G1: a gate never raises.
            dispatcher.result.warn("the notice", error)

    async def _offer_pairing(self, dispatcher: Dispatcher, facts: Facts) -> None:
        if request := await self.pairing.request(facts):
            try:
                await say(dispatcher, facts, request.notice)
            finally:
                if any(each.outcome == "not_sent" for each in dispatcher.result.deliveries):
                    await self.pairing.withdraw(request)  # Their next message then gets a new one.


async def give_up(dispatcher: Dispatcher, facts: Facts, notice: str | None) -> None:
    """G11: withdraw what was shown of an unfinished answer, and show a notice in its place."""
    result = dispatcher.result
    has_hole = any(each.reason == "hook_failed" for each in result.deliveries)
    if outbox := await dispatcher.open_outbox(facts):
        outbox.give_up(keep_sent=outbox.reply.complete and notice is not None and not has_hole)
    if has_hole:
        dispatcher.hooks = Hooks()  # They would stop the notice too, which has nothing to hide.
    earlier = len(result.deliveries)
    try:
        await say(dispatcher, facts, notice)
    finally:
        if len(result.deliveries) > earlier:
            result.notice = result.deliveries.pop()
