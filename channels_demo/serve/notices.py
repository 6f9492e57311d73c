"""What a bot says by itself, so that nobody is left without a word."""

from pydantic import Field

from channels_demo.serve.channel import Channel
from channels_demo.serve.job import Job
from channels_demo.serve.log import explain, log
from kernel import DeliveryInfo, Facts, Result, Settlement, build_context
from kernel.calls import call
from kernel.delivery.dispatcher import Dispatcher
from kernel.extras.notices import say
from kernel.extras.settings import Settings
from kernel.model import Id


class Notices(Settings):
    """The wording of each notice."""

    failed: Id = Field(
        "Sorry, I could not answer that. Please try again.",
        description="In the place of a reply that has failed for good.",
    )
    waiting: str = Field(
        "Still working on it…",
        description="When an answer is slow to begin. It is deleted afterwards. Empty: never.",
    )
    busy: Id = Field(
        "Too many of your messages are waiting, so I am skipping new ones for now.",
        description="Once, to somebody whose messages have filled their share of the inbox.",
    )
    approved: Id = Field(
        "You are approved, and can write to me now.",
        description="To somebody whose pairing code has been approved.",
    )


async def post(channel: Channel, facts: Facts, text: str) -> Settlement | None:
    """Post a notice outside any turn. It gets one try, through the user's hooks."""
    inbound = channel.inbound
    result = Result(facts.channel, facts.account, inbound.policy, inbound.routing, resolved=facts)
    dispatcher = Dispatcher(result, channel.adapter, inbound.hooks, inbound.clock, None)
    try:
        await say(dispatcher, facts, text)
    except Exception as error:
        to = f"{facts.channel}:{facts.sender.id}"
        log.warning("notice to %s failed: %s", to, explain(error, result))
    return next(iter(result.deliveries), None)


async def delete(job: Job, facts: Facts, id: str) -> None:
    """Take a notice away again, where the platform can."""
    if hook := getattr(job.channel.adapter, "delete", None):
        try:
            await call(hook, id, DeliveryInfo(build_context(facts), job.channel.inbound.clock, id))
        except Exception as error:
            log.warning("notice event=%d stays: %s", job.event.number, explain(error, job.result))
