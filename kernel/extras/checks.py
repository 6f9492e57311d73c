"""Checks that catch a slip in a user's code early, and say what to write instead."""

from difflib import get_close_matches
from inspect import getmembers_static, isfunction, signature
from typing import Any, TypeVar
from weakref import WeakSet

from pydantic import ValidationError

from kernel.adapter import HOOKS, Preflight
from kernel.admission import Admission
from kernel.calls import awaited
from kernel.context import Context
from kernel.errors import ContractError, wrong_return
from kernel.extras.safe_text import FIELDS, describe
from kernel.facts import Event, EventClass, Facts
from kernel.store import MemoryStore, Store

T = TypeVar("T")
REQUIRED_HOOKS = ("ingest", "resolve", "deliver")
_checked: WeakSet[type] = WeakSet()

# What each hook may return, and how an error says so.
_FACTS = "Facts(sender=..., conversation=..., reply=..., message=...{})"
_RETURNS: dict[str, tuple[Any, str]] = {
    "ingest": (Event | None, "Event(id=..., raw_text=...) or None"),
    "classify": (EventClass, "EventClass(kind=..., can_start_agent_turn=...)"),
    "preflight": (Preflight | Admission | None, "Preflight(...), an Admission or None"),
    "resolve": (Facts | Admission, _FACTS.format("")),
}


async def ask(adapter: object, name: str, argument: object) -> Any:
    """Call one of the first four hooks and check its answer. None if there is no such hook."""
    hook = getattr(adapter, name, None)
    if hook is None:
        return None
    allowed, instead = _RETURNS[name]
    answer = hook(argument)
    if not isinstance(answer, allowed):
        answer = await awaited(answer)
        if not isinstance(answer, allowed):
            raise wrong_return(name, answer, instead)
    if type(answer) is Admission:
        if name == "preflight":
            return Preflight(admission=answer)
        if answer.runs_agent or answer.record_history or answer.notice:  # These need the facts too.
            raise wrong_return(name, answer, _FACTS.format(", admission=..."))
    return answer


def setting(name: str, value: T | None, kind: type[T]) -> T:
    """A setting of the right type, or its default."""
    if value is not None and not isinstance(value, kind):
        raise ContractError(f"{name} has the wrong type; write {name}={kind.__name__}(...)")
    return value or kind()


def check_store(store: Store | None) -> Store:
    if store and not hasattr(store, "append_history"):
        raise ContractError('store has the wrong type; write store=SqliteStore("state.db")')
    return store or MemoryStore()


def check_assembled(context: object, delivery: object) -> None:
    if not isinstance(context, Context):
        raise ContractError("this takes a Context; make one with build_context(facts)")
    if not callable(getattr(delivery, "deliver", None)):
        raise ContractError("a delivery needs deliver(payload, info): Delivery(deliver=...)")


def malformed(error: Exception) -> Admission:
    """The verdict for an error of `ingest`. A slip in one of our own models is raised instead."""
    if isinstance(error, ValidationError) and error.title in FIELDS:
        slips = {"extra_forbidden"}  # A wrong field name, and below: seconds for milliseconds.
        if error.title == Event.model_config["title"]:
            slips |= {"missing", "int_from_float"}
        if any(problem["type"] in slips for problem in error.errors()):
            raise error
    return Admission.drop("malformed", detail=describe(error))


class Accounts:
    """The bot accounts that one kernel has seen."""

    def __init__(self) -> None:
        self._bot_ids: dict[tuple[str, str], object] = {}

    def of(self, adapter: Any) -> tuple[str, str]:
        """An adapter's channel and account. G7: two bots cannot have the same."""
        account = identify(adapter)
        bot_id = getattr(adapter, "bot_id", None)
        if bot_id and self._bot_ids.setdefault(account, bot_id) != bot_id:
            raise ContractError("two bots would share their sessions; give each its own `account`")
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
    if isinstance(adapter, type):
        raise ContractError(f"pass an adapter, not its class: {adapter.__name__}(...)")
    cls = type(adapter).__name__
    missing = []
    for name, arguments in HOOKS.items():
        wanted = f"def {name}(self, {', '.join(arguments)})"
        if (hook := getattr(adapter, name, None)) is not None:
            if not _accepts(hook, arguments):
                raise ContractError(f"{cls}.{name} is a hook; write {wanted}")
        elif typo := _misspelling(adapter, name):
            raise ContractError(f"{cls}.{typo} would never be called; write {wanted}")
        elif name in REQUIRED_HOOKS:
            missing.append(f"no {name} hook; add {wanted}")
    if missing:
        raise ContractError(f"{cls} has {'. It has '.join(missing)}")


def _misspelling(adapter: object, hook: str) -> str | None:
    """A method that starts like the hook and takes its arguments, and that no other one calls."""
    methods = dict(getmembers_static(type(adapter), isfunction))
    called = {name for method in methods.values() for name in method.__code__.co_names}
    for name in get_close_matches(hook, methods.keys() - HOOKS.keys() - called, cutoff=0.82):
        if name[0].lower() == hook[0] and _accepts(getattr(adapter, name), HOOKS[hook]):
            return name
    return None


def _accepts(function: Any, arguments: tuple[str, ...]) -> bool:
    try:
        signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:
        pass  # It is a built-in that does not tell its arguments.
    return True
