"""The insides of one result, in tabs."""

from collections.abc import Callable
from functools import partial

from channels_demo.lab.views import details, look
from channels_demo.lab.views.chat import outcome, verdict
from channels_demo.lab.views.diagram import STAGE_NAMES, strip
from channels_demo.lab.views.explanation import Explanation, suggestion_title
from channels_demo.lab.views.look import Html, div, muted, tag
from channels_demo.lab.views.results import headline, stages
from channels_demo.lab.widgets.elements import button, copyable, json_tree, row, tabs
from channels_demo.lab.widgets.widget import Interactive, error_view
from channels_demo.rig import Step
from channels_demo.serve import Incident
from channels_demo.why import Suggestion
from channels_demo.why.text import scrub
from kernel import GATES, STAGES, Policy, Result

TABS = ("Why", "Stages", "Concepts", "Agent saw", "Payload", "Sent")
MAX_PARTS = 20  # Events or calls of one step.


class Detail:
    """Suggestions change `today(result)`, and their code names its holder as `on()` does.

    With `apply`, they can be tried. `more` has further tabs, by their names.
    """

    def __init__(
        self,
        owner: Interactive,
        on: Callable[[], str],
        today: Callable[[Result], Policy],
        apply: Callable[[Policy], object] | None = None,
        more: dict[str, Callable[[], Html]] | None = None,
    ) -> None:
        self.owner = owner
        self.on = on
        self.today = today
        self.apply = apply
        self.more = more or {}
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
            head = [headline(result), strip(result, partial(on, self.open_stage))]
        elif self.step:
            head = [verdict(None), Html(" "), tag("b", "It has no outcome yet.")]
        else:
            head = [muted("Click a message to see what became of it, and why.")]
        if self.tab in self.more:
            page = self.more[self.tab]()
        elif result:
            page = self._page(result)
        else:
            page = progress(self.step) if progress and self.step else Html()
        key = f"{id(self.subject)} {self.tab}"  # Another key starts unscrolled and unfolded.
        return look.join(
            [
                div(*head, class_="ck-head"),
                tabs([*TABS, *self.more], self.tab, partial(on, self.open_tab)),
                div(page, class_="ck-page", data_key=key),
            ]
        )

    def open_tab(self, tab: str) -> None:
        self.tab = tab

    def open_stage(self, stage: str) -> None:
        self.tab = "Stages"
        self.stage = stage

    def try_suggestion(self, words: str) -> object:
        """It is worked out again, since the policy may have changed after it was drawn."""
        assert self.apply and self.result
        for each in self._explain(self.result).suggestions:
            if each.words == words:
                return self.apply(each.policy)
        self.owner.tell("The policy has changed, and that suggestion no longer holds.")
        return None

    def try_again(self) -> object:
        assert self.apply and self.result
        return self.apply(self.today(self.result))

    def _explain(self, result: Result) -> Explanation:
        return Explanation(result, policy=self.today(result), on=self.on())

    def _page(self, result: Result) -> Html:
        step = self.step
        match self.tab:
            case "Why":
                return self._why(result)
            case "Stages":
                choose = partial(self.owner.on, self.open_stage)
                menu = row(tabs(STAGE_NAMES, self.stage, choose), style="ck-small")
                return look.join([menu, stage_view(result, self.stage)])
            case "Concepts":
                return details.concepts(result).markup
            case "Agent saw":
                prompt = details.prompt(result)
                return copyable(prompt.markup, prompt.plain)
            case "Payload":
                others = [each for each in step.results if each is not result] if step else []
                also = (
                    look.fold(f"Also arrived. {each.summary}", _payload(each.raw))
                    for each in others[:MAX_PARTS]
                )
                return look.join([_payload(result.raw), *also])
        calls = step.calls if step else []
        cut = f"The last {MAX_PARTS} of {len(calls):,} calls:" * (len(calls) > MAX_PARTS)
        native = (
            div(look.heading(scrub(call.method)), _payload(call.body))
            for call in calls[-MAX_PARTS:]
        )
        return look.join([_deliveries(result), muted(cut), *native])

    def _why(self, result: Result) -> Html:
        why = self._explain(result)
        parts = [error_view(result.error)] if result.error else []
        parts += [why.reasons(), *map(self._suggestion, why.suggestions)]
        if why.is_outdated and self.apply and self.step:
            parts.append(button("Say it again", self.owner.on(self.try_again)))
        return look.join(parts)

    def _suggestion(self, suggestion: Suggestion) -> Html:
        on = self.owner.on(self.try_suggestion, suggestion.words)
        attempt = button("Try it", on, "Change the policy, and see again", "ck-primary")
        can_try = self.apply and suggestion.policy_is_enough
        title = row(
            suggestion_title(suggestion), attempt if can_try else "", style="ck-small ck-ends"
        )
        # A bot's record of an event has no variable to change, only a config file.
        code = suggestion.toml if isinstance(self.result, Incident) else suggestion.code
        return div(title, copyable(look.code(code), code) if code else "", class_="ck-suggestion")


def _payload(raw: object) -> Html:
    if raw is None:
        return div(muted("No payload was kept."))
    value, text = details.readable(raw)
    is_tree = isinstance(value, dict | list) and len(text) <= look.MAX_SHOWN
    return copyable(div(json_tree(value), class_="ck-tree") if is_tree else look.code(text), text)


def stage_view(result: Result, name: str) -> Html:
    """What one stage is for, how it ended, and its output."""
    number = STAGE_NAMES.index(name)
    _, status, outcome = stages(result).iloc[number]
    event = next((event for event in result.trace if event.stage == name), None)
    took = muted(f" in {event.duration * 1e6:,.0f} µs") if event else ""
    intro = div(
        muted(f"{number + 1} of {len(STAGES)}. {STAGES[number].purpose}"), style="margin:8px 0"
    )
    output = _output(result, name) if event else "The run had ended before this stage."
    return look.join(
        [intro, div(tag("b", status), took, " · " if outcome else "", outcome), output]
    )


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
    return look.prose(
        scrub("\n".join(result.replies)) or "No reply."
    )  # A stored one has only text.
