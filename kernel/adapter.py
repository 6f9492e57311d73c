"""The contract between a platform and the kernel. An adapter inherits nothing."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol
from weakref import WeakSet

from pydantic import Field

from kernel.access import Access
from kernel.admission import Admission
from kernel.calls import MaybeAsync
from kernel.delivery.contract import Delivered, DeliveryInfo, Payload
from kernel.errors import ContractError
from kernel.facts import Conversation, Event, Excerpt, Facts, Sender, Supplemental
from kernel.history import LazyMedia
from kernel.media import Media
from kernel.model import Model


class Adapter(Protocol):
    """Three required hooks. HOOKS lists the optional ones too; each may be plain or async.

    The attributes `channel` (default: from the class name) and `account` (default: "default")
    say whose events these are. An adapter is also its own `Delivery`, with the same options.
    """

    def ingest(self, raw: Any, /) -> MaybeAsync[Event | None]:
        """Recognise a raw event. None: not an event. ValueError or LookupError: malformed."""

    def resolve(self, event: Event, /) -> MaybeAsync[Facts | Admission]:
        """Say who wrote what, where, and where an answer goes."""

    def deliver(self, payload: Payload, info: DeliveryInfo, /) -> MaybeAsync[Delivered | None]:
        """Send one payload to where `info.reply` says."""


HOOKS = {
    "ingest": ("raw",),
    "classify": ("event",),
    "preflight": ("event",),
    "resolve": ("event",),
    "deliver": ("payload", "info"),
    "preview": ("text", "info"),
    "typing": ("on", "info"),
    "on_delivered": ("settlement", "info"),
    "on_error": ("error", "info"),
    "finalize": ("result",),
}
REQUIRED = ("ingest", "resolve", "deliver")


class HistoryOptions(Model):
    """Overrides for how one event uses pending history."""

    key: str | None = Field(None, description="Which window; by default its room or thread.")
    limit: int | None = Field(None, ge=0, description="Entries to keep.")
    media_limit: int | None = Field(None, ge=0, description="Local images to keep per entry.")
    should_record: Callable[[], MaybeAsync[bool]] | None = Field(
        None, description="Asked before and after media is loaded."
    )


class Preflight(Model):
    """What an adapter finds out early. The kernel adds these facts where `resolve` gives none."""

    admission: Admission | None = Field(None, description="A verdict, if it is clear already.")
    sender: Sender | None = Field(None, description="Needed to keep a message dropped here.")
    conversation: Conversation | None = Field(None, description="Needed for the same.")
    access: Access | None = Field(None, description="Access that the adapter decided itself.")
    supplemental: Supplemental | None = Field(None, description="Context that had to be fetched.")
    media: tuple[Media, ...] | LazyMedia = Field(
        (), description="Attachments, or a function that loads them if they turn out to be needed."
    )
    quote_media: LazyMedia | None = Field(
        None, description="Loads the quoted message's files, if the agent may see the quote."
    )
    thread: Callable[[], MaybeAsync[Sequence[Excerpt]]] | None = Field(
        None, description="Loads the thread's past, for the bot's first turn in it."
    )
    history: HistoryOptions = Field(
        HistoryOptions.model_construct(), description="History overrides."
    )
    debounce_key: str | None = Field(None, description="Events that share it belong together.")
    debounce: float | None = Field(None, ge=0, description="Seconds to wait for the next of them.")


_checked: WeakSet[type] = WeakSet()


class Accounts:
    """The bot accounts that one kernel has seen."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], tuple[str, str]] = {}
        self._bot_ids: dict[tuple[str, str], object] = {}

    def of(self, adapter: Any) -> tuple[str, str]:
        """An adapter's channel and account."""
        bot_id, channel = getattr(adapter, "bot_id", None), getattr(adapter, "channel", None)
        key = type(adapter), channel, getattr(adapter, "account", "default"), bot_id
        if not (account := self._known.get(key)):
            account = identify(adapter)
            if bot_id and self._bot_ids.setdefault(account, bot_id) != bot_id:
                raise ContractError(
                    "two bots would share their sessions; give each its own `account`"
                )
            if type(adapter) in _checked:
                self._known[key] = account
        return account


def identify(adapter: Any) -> tuple[str, str]:
    """An adapter's channel and account. The first of each class has its shape checked."""
    cls = type(adapter)
    if cls not in _checked:
        check_shape(adapter)
        if hasattr(cls, "ingest"):  # Otherwise each instance has hooks of its own.
            _checked.add(cls)
    channel = getattr(adapter, "channel", None) or cls.__name__.removesuffix("Adapter").lower()
    return channel or "channel", getattr(adapter, "account", "default")


def check_shape(adapter: object) -> None:
    """Raise a `ContractError` for a hook that is missing, misspelt or has other arguments."""
    from difflib import get_close_matches
    from inspect import isfunction, signature

    if isinstance(adapter, type):
        raise ContractError(f"pass an adapter, not its class: {adapter.__name__}(...)")
    cls, missing = type(adapter), []
    others = [n for n in dir(cls) if n not in HOOKS and n[0] != "_" and isfunction(getattr(cls, n))]
    for name, arguments in HOOKS.items():
        wanted = f"def {name}(self, {', '.join(arguments)})"
        if (hook := getattr(adapter, name, None)) is not None:
            try:
                signature(hook).bind(*arguments)
            except TypeError:
                raise ContractError(f"{cls.__name__}.{name} is a hook; write {wanted}") from None
            except ValueError:
                continue  # A built-in that does not tell its arguments.
        elif typo := get_close_matches(name, others, n=1, cutoff=0.82):
            raise ContractError(f"{cls.__name__}.{typo[0]} would never be called; write {wanted}")
        elif name in REQUIRED:
            missing.append(f"no {name} hook; add {wanted}")
    if missing:
        raise ContractError(f"{cls.__name__} has {'. It has '.join(missing)}")
