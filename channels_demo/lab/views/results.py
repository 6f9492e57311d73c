"""How a result, a trace and a list of results are shown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, SupportsIndex, overload

import pandas as pd

from channels_demo.lab.views import chat, details, look
from channels_demo.lab.views.diagram import path, strip
from channels_demo.lab.views.look import Html, Shown, View, badge, bdi, bold, div, muted
from channels_demo.rig import Step
from channels_demo.why.text import kind_of, label, scrub, short
from kernel import STAGES, Result, Trace, describe_media
from kernel.extras.safe_text import describe

MAX_ROWS = 40
_MARKS = {"done": "✓", "stopped": "■", "failed": "▲", "cancelled": "▲", "skipped": "·"}


def said(result: Result) -> tuple[str, str]:
    """Who wrote what, as far as the run found out."""
    sender = result.preflight.sender if result.preflight else None
    text = result.event.text_for_agent or result.event.raw_text if result.event else ""
    if facts := result.facts or result.resolved:
        sender = facts.sender
        words = facts.message.text or facts.message.raw_body
        text = f"{words} {describe_media(facts.media)}".strip()
    return (sender.name or sender.id if sender else ""), scrub(text)


def who_where_what(result: Result) -> tuple[str, str, str]:
    who, text = said(result)
    if not text and (sort := result.event_class):
        text = f"({sort.reason or sort.kind})"
    known = result.facts or result.resolved or result.preflight
    if where := known.conversation if known else None:
        room = "DM" if where.kind == "direct" else where.label or where.id
        return who, room + " › thread" * bool(where.thread_id), text
    return who, (result.event.conversation_id or "") if result.event else "", text


def stages(run: Result | Trace) -> pd.DataFrame:
    """The nine stages, how each ended, and what it made."""
    events = {event.stage: event for event in (run.trace if isinstance(run, Result) else run)}
    rows = []
    for stage in STAGES:
        event = events.get(stage.name)
        status = event.event if event else "skipped"
        made = ""
        if event and event.event != "done":
            made = event.error or f"{event.admission}: {event.reason}"
        elif event:
            made = _made(run, stage.name) if isinstance(run, Result) else stage.purpose
        rows.append((stage.name, f"{_MARKS[status]} {status}", made))
    return pd.DataFrame(rows, columns=["stage", "status", "outcome"])


def _made(result: Result, stage: str) -> str:
    match stage:
        case "ingest" if result.event:
            return f"event {result.event.id}"
        case "classify":
            return f"a {result.event_class.kind if result.event_class else 'message'}"
        case "preflight":
            return "not seen before"
        case "resolve" if facts := result.facts:
            where = facts.conversation
            return f"{said(result)[0]} in {where.kind} {where.label or where.id}"
        case "authorize":
            return f"passed every gate: {result.admission.why}"
        case "assemble" if context := result.context:
            return f"history: {len(context.history)}, media: {len(context.media)}"
        case "record":
            return f"turn {s.turns} of {s.key}" if (s := result.session) else "no session"
        case "dispatch":
            return ", ".join(each.label for each in result.deliveries) or "no reply"
    if result.retryable:
        return "claim released"
    return "kept as context" if result.kept_in_history else "settled"


def headline(result: Result) -> Html:
    """The answer, and anything that went wrong on the way."""
    notes = (div(badge("failed", "warning"), " ", each) for each in result.warnings)
    return look.join([div(badge(kind_of(result)), " ", bold(result.summary)), *notes])


def bubble(who: str, text: str, tint: str = look.WASH) -> Html:
    name = look.tag("bdi", short(who, 40), style="opacity:0.7;min-width:3em")
    words = div(look.prose(text), style=f"background:{tint};border-radius:9px;padding:3px 10px")
    return div(name, words, style="display:flex;gap:8px;align-items:baseline;margin:4px 0")


def result_view(result: Result) -> View:
    who, text = said(result)
    replies = [scrub(reply) for reply in result.replies]
    talk = [bubble(who, text)] if text else []
    talk += [bubble("bot", reply, look.tint("dispatch")) for reply in replies]
    folds = [look.fold("The nine stages", look.frame_table(stages(result)))] if result.trace else []
    if result.context:
        folds.append(look.fold("What the agent saw", details.prompt(result).markup))
    markup = look.card(kind_of(result), headline(result), *talk, strip(result), *folds)
    lines = [label(kind_of(result), result.summary)]
    lines += [f"  warning: {warning}" for warning in result.warnings]
    lines += [f"  {who or 'someone'}: {short(text, 200)}"] if text else []
    lines += [f"  bot: {short(reply, 200)}" for reply in replies]
    return View(markup, "\n".join([*lines, f"  {path(result)}"]))


class Results(Shown, list[Result]):
    """A list of results that shows as a table. `steps` says what people did to cause them."""

    def __init__(
        self, results: Iterable[Result] = (), *, steps: Mapping[Result, Step] | None = None
    ) -> None:
        super().__init__(results)
        self.steps = steps or {}

    @overload
    def __getitem__(self, index: SupportsIndex) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> Results: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Result | Results:
        if isinstance(index, slice):
            return Results(super().__getitem__(index), steps=self.steps)
        return super().__getitem__(index)

    @property
    def frame(self) -> pd.DataFrame:
        """One row per result, one column per fact that its run found out."""
        return pd.DataFrame(map(_record, self), columns=_COLUMNS)

    def html(self) -> Html:
        rows = []
        for n, (who, where, text), kind, why, reply in self._rows():
            sender = div(bold(bdi(who)), " ", muted(bdi(where)))
            message = div(sender, bdi(text))
            rows.append((n, message, div(badge(kind), div(why)), bdi(reply)))
        header = "#", "message", "admission", "reply"  # Few, so that a narrow page shows them all.
        return look.join([div(muted(self._tally())), look.table(rows, header)])

    def text(self) -> str:
        rows = [(n, *told, label(kind), *rest) for n, told, kind, *rest in self._rows()]
        return f"{self._tally()}\n{look.text_table(rows, _HEADER)}"

    def _tally(self) -> str:
        kinds = ", ".join(f"{n:,} {kind}" for kind, n in Counter(map(kind_of, self)).items())
        cut = f" The last {MAX_ROWS} are shown; .frame has all." if len(self) > MAX_ROWS else ""
        return f"{kinds or 'No results'}.{cut}"

    def _rows(self) -> Iterator[tuple[int, list[str], str, str, str]]:
        last = self[-MAX_ROWS:]
        read = {_identity(each): each for each in last if each.resolved}
        for n, result in enumerate(last, len(self) - len(last)):
            if (step := self.steps.get(result)) and step.action != "feed":
                told = chat.told(step)
            elif result.admission.reason == "duplicate":  # It was dropped unread, unlike its twin.
                told = who_where_what(read.get(_identity(result), result))
            else:
                told = who_where_what(result)
            why = describe(result.error) if result.error else result.admission.why
            why += "; kept as context" * result.kept_in_history
            reply = short(scrub(" ".join(result.replies)))
            yield n, [*map(short, told)], kind_of(result), why, reply


def _identity(result: Result) -> object:
    return result.channel, result.account, result.event and (result.event.id, result.event.raw_text)


_HEADER = ("#", "from", "where", "message", "admission", "why", "reply")
_COLUMNS = [
    *("channel", "id", "sender", "text", "admission", "reason", "stage", "gate", "kind"),
    *("conversation", "thread", "session_key", "history", "kept", "reply", "error"),
]


def _record(result: Result) -> tuple[Any, ...]:
    where = result.facts.conversation if result.facts else None
    return (
        result.channel,
        result.event.id if result.event else None,
        *said(result),
        result.admission.kind,
        result.admission.reason,
        result.stage,
        result.gate,
        *((where.kind, where.id, where.thread_id) if where else (None, None, None)),
        result.session_key,
        len(result.context.history) if result.context else 0,
        result.kept_in_history,
        scrub("\n".join(result.replies)),
        describe(result.error) if result.error else None,
    )


def register(shell: Any) -> None:
    """Teach IPython to show the kernel's own types, which know nothing of notebooks."""

    def plain(result: Result, printer: Any, cycle: bool) -> None:
        inside_something = len(printer.stack) > 1
        printer.text(repr(result if inside_something else result_view(result)))

    formatters = shell.display_formatter.formatters
    formatters["text/plain"].for_type(Result, plain)
    formatters["text/html"].for_type(Result, lambda result: result_view(result)._repr_html_())
    formatters["text/html"].for_type(Trace, lambda t: str(look.root(look.frame_table(stages(t)))))
