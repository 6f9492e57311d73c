"""What takes an adapter's place in `dispatch_reply` and `run_prepared_reply`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernel.calls import MaybeAsync, call
from kernel.context import Context
from kernel.delivery.contract import Delivered, DeliveryInfo, Payload, Settlement
from kernel.delivery.dispatcher import Agent, Dispatcher
from kernel.extras.preview import FIRST_DRAFT
from kernel.result import Result


@dataclass(slots=True)
class Delivery:
    """How replies reach a platform. An adapter, or any object with these attributes, will do."""

    deliver: Callable[[Payload, DeliveryInfo], MaybeAsync[Delivered | None]]
    on_delivered: Callable[[Settlement, DeliveryInfo], MaybeAsync[None]] | None = None
    on_error: Callable[[BaseException, DeliveryInfo], MaybeAsync[None]] | None = None
    observe_message_sent: bool = False
    durable: bool = False  # Keep an outbox, so that a reply survives a crash and is not doubled.
    # Posts a draft, or edits `info.preview_id`, and returns its id. None: not shown this time.
    preview: Callable[[str, DeliveryInfo], MaybeAsync[str | None]] | None = None
    preview_interval: float = 1.0
    delete: Callable[[str, DeliveryInfo], MaybeAsync[None]] | None = None
    typing: Callable[[bool, DeliveryInfo], MaybeAsync[None]] | None = None
    typing_interval: float = 4.0
    preview_minimum: int = FIRST_DRAFT


class NoDelivery:
    """A delivery that shows nothing."""

    def deliver(self, payload: Payload, info: DeliveryInfo) -> Delivered:
        return Delivered(visible_reply_sent=False)


@dataclass
class Prepared:
    """A channel that runs the agent and sends by itself."""

    deliver: Callable[[], MaybeAsync[Any]]
    on_pre_dispatch_failure: Callable[[BaseException], MaybeAsync[None]] | None
    has_started: bool = False

    async def finalize(self, result: Result) -> None:
        if result.error and self.on_pre_dispatch_failure and not self.has_started:
            await call(self.on_pre_dispatch_failure, result.error)


class PreparedDispatcher(Dispatcher):
    """Calls the channel's own dispatch in place of the agent."""

    delivery: Prepared

    @property
    def has_spoken(self) -> bool:
        return self.delivery.has_started

    async def run(self, context: Context, agent: Agent) -> None:
        if not context.is_silent:  # G9
            self.delivery.has_started = True
            self.result.dispatch_result = await call(self.delivery.deliver)
