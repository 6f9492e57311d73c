"""For `Inbound.run_prepared_reply`: a channel that runs the agent and sends by itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernel.calls import MaybeAsync, call
from kernel.result import Result


@dataclass
class Prepared:
    """Takes the adapter's place in a run."""

    own_dispatch: Callable[[], MaybeAsync[Any]]
    on_pre_dispatch_failure: Callable[[BaseException], MaybeAsync[None]] | None
    has_started: bool = False

    async def deliver(self) -> Any:
        self.has_started = True
        return await call(self.own_dispatch)

    async def finalize(self, result: Result) -> None:
        if result.error and self.on_pre_dispatch_failure and not self.has_started:
            await call(self.on_pre_dispatch_failure, result.error)
