"""The fault sweep: break one thing at a time, and see what people are left with."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, get_args

import pandas as pd

from channels_demo.checks.rules.answer import repeated
from channels_demo.lab.base import BaseLab
from channels_demo.lab.views import chat, look
from channels_demo.lab.views.look import Html, Shown, badge, div, muted, tag
from channels_demo.rig import Step
from channels_demo.toolkit.simulator import Failure, UnsupportedError
from channels_demo.why.text import label, short
from kernel import Agent, Context, Hooks, MemoryStore, Payload, Result
from kernel.adapter import HOOKS
from kernel.extras.blocks import each_item
from kernel.extras.checks import identify
from kernel.extras.safe_text import describe
from kernel.store import Table

MAX_SENDS = 4
COLUMNS = ["fault", "people saw", "raised", "finalize ran", "redelivery", "safe"]


def two_parts(context: Context) -> Iterator[Payload]:
    """A reply that can be cut in half."""
    yield Payload(text="Rain at noon.", kind="block")
    yield Payload(text="Dry by three.")


@dataclass
class Breaker:
    """Notes each call that passes through it, and fails those that have the name `broken`."""

    broken: str | None = None
    called: dict[str, None] = field(default_factory=dict)
    finalized: list[Result] = field(default_factory=list)

    def check(self, name: str) -> None:
        self.called[name] = None
        if name == self.broken:
            raise RuntimeError("broken on purpose")

    def around(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*args: object) -> Any:
            self.check(name)
            return function(*args)

        return guarded

    def around_agent(self, agent: Agent) -> Agent:
        """A streaming agent can also fail after its first words."""

        async def stream(items: AsyncIterable[Any] | Iterator[Any]) -> AsyncIterator[Any]:
            async for item in each_item(items):
                yield item
                self.check("agent, midway")

        def guarded(context: Context) -> Any:
            reply = self.around("agent", agent)(context)
            return stream(reply) if isinstance(reply, AsyncIterable | Iterator) else reply

        return guarded

    def around_hooks(self, hooks: Hooks) -> Hooks:
        chains = {each.name: getattr(hooks, each.name) for each in fields(hooks)}
        return Hooks(**{k: [self.around(f"hooks.{k}", h) for h in v] for k, v in chains.items()})


class _Adapter:
    def __init__(self, adapter: Any, breaker: Breaker) -> None:
        self._adapter = adapter
        self._breaker = breaker
        self.channel, self.account = identify(adapter)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._adapter, name)
        return self._breaker.around(f"adapter.{name}", found) if found and name in HOOKS else found

    def finalize(self, result: Result) -> Any:
        self._breaker.finalized.append(result)
        self._breaker.check("adapter.finalize")
        hook = getattr(self._adapter, "finalize", None)
        return hook and hook(result)


class _Store:
    persistent = False

    def __init__(self, breaker: Breaker) -> None:
        self._store = MemoryStore()
        self._breaker = breaker

    def __getattr__(self, name: str) -> Any:
        async def method(first: object, *args: object) -> Any:
            table = f"({first.name})" if isinstance(first, Table) else ""
            self._breaker.check(f"store.{name}{table}")
            return await getattr(self._store, name)(first, *args)

        return method


class Trial(NamedTuple):
    """One fault, and what came of it."""

    fault: str
    result: Result
    saw: list[str]
    finalized: int  # How often the adapter's `finalize` was called for the event.
    after_redelivery: list[str] | None  # What people saw then. None if the platform has none.
    is_doubled: bool

    @property
    def safe(self) -> bool | None:
        if self.is_doubled:
            return False
        return None if self.after_redelivery is None else True

    @property
    def raised(self) -> str:
        if self.result.error:
            return describe(self.result.error)
        warnings = "; ".join(self.result.warnings)
        return f"nothing (warning: {warnings})" if warnings else "nothing"


@dataclass(repr=False)
class Sweep(Shown):
    """`sweep["agent"]` is the result of the run in which that failed."""

    trials: list[Trial]  # The first has no fault.

    def __getitem__(self, fault: str) -> Result:
        return {trial.fault: trial.result for trial in self.trials}[fault]

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(map(self._row, self.trials), columns=COLUMNS)

    def _row(self, trial: Trial) -> tuple[object, ...]:
        saw = " / ".join(trial.saw) or "nothing"
        return trial.fault, saw, trial.raised, trial.finalized, self._redelivery(trial), trial.safe

    def _redelivery(self, trial: Trial) -> str:
        if trial.is_doubled:
            return "answered twice"
        if trial.after_redelivery is None:
            return "this platform never redelivers"
        if trial.after_redelivery != trial.saw:
            return "answered"
        if trial.saw == self.trials[0].saw:
            return "ignored"
        if trial.saw:
            return "ignored; the rest stays unsent"
        return "ignored, as the send may have arrived"

    def _summary(self) -> str:
        clean, *broken = self.trials
        once = sum(trial.finalized == 1 for trial in broken)
        summary = f"Finalize ran exactly once under {once} of {len(broken)} faults."
        if clean.after_redelivery is not None:
            summary += f" A redelivery was safe after {sum(not t.is_doubled for t in broken)}."
        if clean.is_doubled:
            return f"Unsafe: the message is answered twice even when nothing fails. {summary}"
        return summary

    def html(self) -> Html:
        # Four columns, because a fifth would break words in a narrow page.
        header = ["what failed, and raised", "people saw", "finalize", "a redelivery is"]
        table = look.table(map(self._cells, self.trials), header)
        return look.join([look.heading(self._summary()), table])

    def _cells(self, trial: Trial) -> list[object]:
        saw = " / ".join(trial.saw)
        if trial.saw == self.trials[0].saw:
            seen = _chip(look.tint("dispatch", 0.25), "■■ all", saw)
        elif trial.saw:
            seen = _chip(look.tint("drop", 0.25), f"■□ {short(saw, 16)}", saw)
        else:
            seen = _chip(look.WASH, "□□\xa0nothing", "")
        raised = muted(trial.raised) if trial.result.warnings else Html()
        if error := trial.result.error:
            name = label("failed", type(error).__name__)
            raised = _chip(look.tint("failed"), name, trial.raised)
        ran = "✓ once" if trial.finalized == 1 else badge("failed", f"{trial.finalized} times")
        mark = {True: "✓ safe:", False: badge("failed", "unsafe"), None: ""}[trial.safe]
        again = div(mark, " ", muted(self._redelivery(trial)))
        return [div(look.breakable(trial.fault), " ", raised), seen, ran, again]

    def text(self) -> str:
        rows = [[short(cell, 44) for cell in self._row(trial)] for trial in self.trials]
        return f"{self._summary()}\n{look.text_table(rows, COLUMNS)}"


def _chip(colour: str, words: str, tooltip: str) -> Html:
    style = f"background:{colour};border-radius:5px;padding:1px 6px;display:inline-block"
    return tag("span", words, title=tooltip, style=style)


async def sweep(lab: BaseLab, agent: Agent, who: str, text: str, **where: Any) -> Sweep:
    """A clean run shows which hooks, store calls and sends there are; then each fails in turn."""
    probe = lab.twin(agent=agent)
    first = await probe.say(who, text, **where)
    if first.error or not first.admission.runs_agent:
        raise ValueError(f"a sweep needs a message that is answered. This one: {first.summary}")
    step = probe.step(first)
    # A twin event would be a redelivery ahead of time, and hide what the fault did.
    own = step.results[: len(step.events)]
    wanted = [n for n, result in enumerate(own) if result.admission.reason != "duplicate"]
    main = wanted.index(own.index(first))
    said = [each.payload.text for each in first.deliveries]

    async def attempt(
        fault: str, breaker: Breaker, send: tuple[Failure, int] | None = None
    ) -> Trial:
        hooks = breaker.around_hooks(lab.inbound.hooks)
        trial = lab.twin(agent=breaker.around_agent(agent), hooks=hooks, store=_Store(breaker))
        trial.adapter = _Adapter(trial.adapter, breaker)
        if send:
            trial.sim.fail(send[0], after=send[1])
        post = trial.sim.say(who, text, **where)
        post.events = [post.events[n] for n in wanted]
        await trial.take(broken := Step("say", {}, post.events, post))
        result = broken.results[main]
        saw = [chat.words(each) for each in trial.sim.sent]
        later = None
        if "redelivery" in trial.sim.features:
            breaker.broken = None
            await trial.redeliver(post)
            later = [chat.words(each) for each in trial.sim.sent]
        is_doubled = bool(repeated(said, later or saw))
        return Trial(fault, result, saw, breaker.finalized.count(result), later, is_doubled)

    trials = [await attempt("nothing", clean := Breaker())]
    for name in sorted(clean.called, key=lambda name: name.partition(".")[0]):
        trials.append(await attempt(name, Breaker(name)))
    sends = [call for call in step.calls if probe.sim.is_send(call.method)]
    # A long reply's middle parts are all alike, and each trial sends those before its own.
    for number in sorted({*range(len(sends))[:MAX_SENDS], *range(len(sends))[-1:]}):
        for how in get_args(Failure):
            with suppress(UnsupportedError):
                trials.append(await attempt(f"send {number + 1}: {how}", Breaker(), (how, number)))
    return Sweep(trials)
