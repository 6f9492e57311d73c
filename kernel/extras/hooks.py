"""The user's hooks around every send, on whichever platform."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from kernel.calls import MaybeAsync, Warn, call, notify
from kernel.delivery.contract import DeliveryInfo, Payload, Settlement
from kernel.errors import wrong_return


class Cancel(Enum):
    CANCEL = "cancel"


CANCEL = Cancel.CANCEL


@dataclass(frozen=True, slots=True)
class Hooks:
    """The two sending hooks return a replacement, None to leave things be, or CANCEL."""

    reply_payload_sending: Sequence[
        Callable[[Payload, DeliveryInfo], MaybeAsync[Payload | Cancel | None]]
    ] = ()
    message_sending: Sequence[Callable[[str, DeliveryInfo], MaybeAsync[str | Cancel | None]]] = ()
    message_sent: Sequence[Callable[[Settlement, DeliveryInfo], MaybeAsync[None]]] = ()

    def __post_init__(self) -> None:
        for name in ("reply_payload_sending", "message_sending", "message_sent"):
            if callable(hook := getattr(self, name)):  # One hook needs no list around it.
                object.__setattr__(self, name, (hook,))

    @property
    def may_rewrite(self) -> bool:
        return bool(self.reply_payload_sending or self.message_sending)

    async def rewrite(self, settlement: Settlement, info: DeliveryInfo, warn: Warn) -> str | None:
        """Pass a settlement's payload through both chains. Returns the reason if one stops it."""
        chain: list[tuple[Any, type]] = [(hook, Payload) for hook in self.reply_payload_sending]
        chain += [(hook, str) for hook in self.message_sending]
        try:
            for hook, kind in chain:
                old = settlement.payload
                new = await call(hook, old.text if kind is str else old, info)
                if new is CANCEL:
                    return "hook_cancelled"
                if isinstance(new, kind):
                    settlement.payload = new if isinstance(new, Payload) else old.replace(text=new)
                elif new is not None:
                    name = getattr(hook, "__name__", "hook")
                    raise wrong_return(name, new, f"a {kind.__name__}, None or CANCEL")
        except Exception as error:
            # Sending anyway would leak what a broken redaction hook was there to hide.
            settlement.error = error
            warn("a sending hook", error)
            return "hook_failed"
        return None

    async def report(
        self, settlement: Settlement, info: DeliveryInfo, delivery: Any, warn: Warn
    ) -> None:
        """Tell the listeners. They come after the fact, so their failures change nothing."""
        for hook in self.message_sent if settlement.may_be_visible else ():
            if any(getattr(delivery, name, False) for name in ("observe_message_sent", "durable")):
                await notify("message_sent", warn, hook, settlement, info)
        name = "on_error" if settlement.error else "on_delivered"
        await notify(
            name, warn, getattr(delivery, name, None), settlement.error or settlement, info
        )
