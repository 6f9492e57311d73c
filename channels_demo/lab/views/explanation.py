"""An explanation as a notebook shows it."""

from channels_demo import why
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, Shown, badge, bdi, bold, div, muted
from channels_demo.lab.views.results import headline
from channels_demo.toolkit.awaiting import needs_await
from channels_demo.why import Suggestion
from channels_demo.why.text import kind_of
from kernel import Policy, Result


class Explanation(why.Explanation, Shown):
    def html(self) -> Html:
        items = map(_suggestion, self.suggestions)
        return look.card(kind_of(self.result), headline(self.result), self.reasons(), *items)

    def reasons(self) -> Html:
        style = f"background:{look.WASH};border-radius:5px;padding:1px 7px;font-size:12px"
        chips = [div(muted(k), " ", bold(bdi(v)), style=style) for k, v in self.read.items()]
        read = div(*chips, style="display:flex;flex-wrap:wrap;gap:4px")
        note = look.heading(self.note) if self.suggestions else div(self.note, style="margin:8px 0")
        return look.join([div(self.decided, style="margin:6px 0 4px"), read, note])


def suggestion_title(suggestion: Suggestion) -> Html:
    outcome = badge(suggestion.admission.kind, suggestion.admission.reason)
    return div(suggestion.words, " ", muted(f"({suggestion.scope}) → "), outcome)


def _suggestion(suggestion: Suggestion) -> Html:
    code = look.code(suggestion.code) if suggestion.code else ""
    return div(suggestion_title(suggestion), code, style="margin:6px 0")


@needs_await
async def explain(result: Result, *, policy: Policy | None = None, on: str = "lab") -> Explanation:
    """Say what decided, and what would change it. Nothing is sent, and no agent is called.

    Suggestions change `policy`, which is by default the one that the event met.
    `on` is what the suggested code calls your `Inbound`, or your lab if it ends in "lab".
    """
    if not isinstance(result, Result):
        raise TypeError("explain() takes a Result, as in: await explain(await lab.say(...))")
    return Explanation(result, policy=policy, on=on)
