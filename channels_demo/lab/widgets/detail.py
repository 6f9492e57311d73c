"""The insides of one result, in tabs."""

from collections.abc import Callable, Iterator
from functools import partial

from channels_demo.lab.views import details, look
from channels_demo.lab.views.chat import outcome, verdict
from channels_demo.lab.views.diagram import STAGE_NAMES, strip
from channels_demo.lab.views.explanation import Explanation, suggestion_title
from channels_demo.lab.views.look import Html, bold, div, muted
from channels_demo.lab.views.results import headline, stages
from channels_demo.lab.widgets.controls import Tunable
from channels_demo.lab.widgets.elements import button, copyable, json_tree, row, tabs
from channels_demo.lab.widgets.widget import Interactive, error_view
from channels_demo.rig import Step
from channels_demo.serve import Incident
from channels_demo.toolkit.scene import Call
from channels_demo.why import Suggestion
from channels_demo.why.text import scrub
from kernel import GATES, STAGES, Result

TABS = ("Why", "Stages", "Concepts", "Agent saw", "Payload", "Sent")
REPEATABLE = ("say", "choose")  # The steps that can be taken again under another policy.
MAX_PARTS = 20  # Events or calls of one step.


class Detail:
    """The inspector's pane. `more` has further tabs, by their names."""

    def __init__(self, owner: Interactive, **more: Callable[[], Html]) -> None:
        self.owner = owner
        self.more = more
        self.subject: Result | Step | None = None  # A step also has its twins and API calls.
        self.tab = TABS[0]
        self.stage = STAGE_NAMES[0]

    def show(self, subject: Result | Step | None) -> None:
        self.subject = subject

    @property
    def step(self) -> Step | None:
        return self.subject if isinstance(self.subject, Step) else None

    @property
    def result(self) -> Result | None:
        """None while a step is under way."""
        return outcome(self.subject) if isinstance(self.subject, Step) else self.subject

    def render(self, progress: Callable[[Step], Html] | None = None) -> Html:
        """`progress` draws a step that has no result yet."""
        on = self.owner.on
        result = self.result
        if result:
            chosen = self.stage if self.tab == "Stages" else ""
            head = [headline(result), strip(result, partial(on, self.open_stage), chosen)]
        elif self.step:
            head = [verdict(None), Html(" "), bold("It has no outcome yet.")]
        else:
            head = [muted("Click a message to see what became of it, and why.")]
        if self.tab in self.more:
            page = self.more[self.tab]()
        elif result:
            page = self._page(result)
        else:
            page = progress(self.step) if progress and self.step else Html()
        key = f"{id(self.subject)} {self.tab}"  # Another key starts unscrolled and unfolded.
        bar = tabs([*TABS, *self.more], self.tab, partial(on, self.open_tab))
        body = div(page, class_="ck-page", data_key=key)
        return look.join([div(*head, class_="ck-head"), bar, body])

    def open_tab(self, tab: str) -> None:
        self.tab = tab

    def open_stage(self, stage: str) -> None:
        self.tab = "Stages"
        self.stage = stage

    async def try_suggestion(self, words: str) -> None:
        """It is worked out again, since the policy may have changed after it was drawn."""
        assert isinstance(self.owner, Tunable)
        suggestions = self._explain(self.result).suggestions if self.result else []
        if found := next((each for each in suggestions if each.words == words), None):
            await self.owner.try_policy(found.policy)
        else:
            self.owner.tell("The policy has changed, and that suggestion no longer holds.")

    async def try_again(self) -> None:
        assert isinstance(self.owner, Tunable)
        await self.owner.try_policy(self.owner.policy)

    def _explain(self, result: Result) -> Explanation:
        return Explanation(result, policy=self.owner.policy_for(result), on=self.owner.variable())

    def _page(self, result: Result) -> Html:
        match self.tab:
            case "Why":
                return self._why(result)
            case "Stages":
                return stage_view(result, self.stage)
            case "Concepts":
                return details.concepts(result).markup
            case "Agent saw":
                prompt = details.prompt(result)
                return copyable(prompt.markup, prompt.plain)
            case "Payload":
                return _payloads(result, self.step.results if self.step else [])
        return look.join([_deliveries(result), *_calls(self.step.calls if self.step else [])])

    def _why(self, result: Result) -> Html:
        why = self._explain(result)
        parts = [error_view(result.error)] if result.error else []
        parts += [why.reasons(), *map(self._suggestion, why.suggestions)]
        if why.is_outdated and self.step and self.step.action in REPEATABLE:
            parts.append(button("Say it again", self.owner.on(self.try_again)))
        return look.join(parts)

    def _suggestion(self, suggestion: Suggestion) -> Html:
        title = [suggestion_title(suggestion)]
        if isinstance(self.owner, Tunable) and suggestion.policy_is_enough:
            on = self.owner.on(self.try_suggestion, suggestion.words)
            title.append(button("Try it", on, "Change the policy, and see again", "ck-primary"))
        # A bot's record of an event has no variable to change, only a config file.
        has_variable = self.owner.variable() and not isinstance(self.result, Incident)
        can_run = has_variable and (self.owner.can_pair or not suggestion.needs_approval)
        code = suggestion.code if can_run else suggestion.toml
        to_copy = copyable(look.code(code), code) if code else ""
        return div(row(*title, style="ck-small ck-ends"), to_copy, class_="ck-suggestion")


def _payloads(result: Result, of_its_step: list[Result]) -> Html:
    others = [each for each in of_its_step if each is not result][:MAX_PARTS]
    folds = (look.fold(f"Also arrived. {each.summary}", _payload(each.raw)) for each in others)
    return look.join([_payload(result.raw), *folds])


def _calls(calls: list[Call]) -> Iterator[Html]:
    if len(calls) > MAX_PARTS:
        yield muted(f"The last {MAX_PARTS} of {len(calls):,} calls:")
    for call in calls[-MAX_PARTS:]:
        yield div(look.heading(scrub(call.method)), _payload(call.body))


def _payload(raw: object) -> Html:
    if raw is None:
        return div(muted("No payload was kept."))
    value, text = details.readable(raw)
    is_tree = isinstance(value, dict | list) and len(text) <= look.MAX_SHOWN
    return copyable(div(json_tree(value), class_="ck-tree") if is_tree else look.code(text), text)


def stage_view(result: Result, name: str) -> Html:
    """What one stage is for, how it ended, and its output."""
    if not result.trace:
        return div(muted("A bot's record of an event does not hold its stages."))
    number = STAGE_NAMES.index(name)
    _, status, outcome = stages(result).iloc[number]
    event = next((event for event in result.trace if event.stage == name), None)
    took = muted(f" in {event.duration * 1e6:,.0f} µs") if event else ""
    purpose = muted(
        f", {number + 1} of {len(STAGES)}. {STAGES[number].purpose} (Click another above.)"
    )
    ending = div(bold(status), took, " · " if outcome else "", outcome, style="margin-top:8px")
    output = _output(result, name) if event else "The run had ended before this stage."
    return look.join([div(bold(name), purpose), ending, output])


def _output(result: Result, stage: str) -> Html:
    match stage:
        case "authorize":
            names = [gate.__name__ for gate in GATES]
            last = names.index(result.gate) if result.gate else len(names)
            marks = ["✓ passed"] * last + [verdict(result)] + [muted("not asked")] * len(names)
            return look.table(zip(names, marks, strict=False))
        case "assemble":
            return details.prompt(result).markup
        case "dispatch":
            return _deliveries(result)
        case "finalize":
            facts = {"kept_in_history": result.kept_in_history, "retryable": result.retryable}
            return look.table(facts.items())
    made = {
        "ingest": result.event,
        "classify": result.event_class,
        "preflight": result.preflight,
        "resolve": result.facts or result.resolved,
        "record": result.session,
    }
    return look.table(details.fields(made.get(stage)).items())


def _deliveries(result: Result) -> Html:
    rows = [(s.payload.kind, s.label, look.prose(scrub(s.content))) for s in result.deliveries]
    if rows:
        return look.table(rows, ("payload", "outcome", "people saw"))
    text = "\n".join(result.replies)  # A bot's record of an event has this, and no deliveries.
    return look.prose(scrub(text) or "No reply.")
