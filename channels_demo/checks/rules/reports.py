"""The rule for what an adapter says of its own sends."""

from collections.abc import Iterator

from channels_demo.checks.record import Said
from channels_demo.checks.rules.answer import is_stranded_draft
from channels_demo.checks.rules.rule import (
    DOUBTS,
    Fault,
    Rule,
    clip,
    is_undermined,
    troubles,
)
from channels_demo.checks.texts import answer_marks
from channels_demo.checks.trial import Trial
from channels_demo.rig import Lane
from kernel import PermanentError, Settlement
from kernel.errors import causes


@Rule
def reported_truly(trial: Trial) -> Iterator[Fault]:
    """What deliver reports is what happened."""
    for said in trial.all_said:
        lane = said.turns[0].lane if said.turns else None  # A later attempt resumes this one.
        for settlement in lane.result.deliveries if lane and lane.result else ():
            if lane and (wrong := _misreported(trial, lane, said, settlement)):
                yield Fault(*wrong, lane.result)


def _misreported(
    trial: Trial, lane: Lane, said: Said, settlement: Settlement
) -> tuple[str, str] | None:
    wanted = set(answer_marks(settlement.payload.text))
    effects = [effect for call in lane.calls for effect in call.effects]
    arrived = [each.post for each in effects if each.post and wanted & set(answer_marks(each.text))]
    seen = {mark for each in effects for mark in answer_marks(each.text)}
    has_doubt = troubles(said.lanes) & DOUBTS or is_undermined(said) or said.lost_its_draft
    outcome = settlement.outcome
    if outcome in ("not_sent", "suppressed") and arrived:
        return (
            f"It was reported as {settlement.label}, and people read {clip(arrived[0].text)}.",
            "Raise NotDispatchedError only if nothing can have arrived: not after a timeout, a "
            "server error or a first part.",
        )
    if outcome == "unknown" and not has_doubt:
        fix = "Raise NotDispatchedError when the platform said no, and send the parts with a Pacer."
        return "It was reported as in doubt, though the platform had answered every call.", fix
    is_final = any(isinstance(each, PermanentError) for each in causes(settlement.error))
    may_pass = troubles([lane]) in ({"unauthorized"}, {"unreachable"})
    if is_final and may_pass and not said.answer.file:
        fix = "Raise RefusedError only if a repeat would be refused too, else NotDispatchedError."
        return "A failure that may pass was reported as final, so nobody would try again.", fix
    delivered = settlement.delivered
    if delivered is None or has_doubt:
        return None
    if outcome == "partial" and wanted and not arrived:
        return "It was reported as partly sent, and nothing was.", "Raise NotDispatchedError then."
    if not set(answer_marks(delivered.content or "")) <= seen and not said.answer.is_streamed:
        fix = "Put only the text that the platform accepted in Delivered.content."
        return f"{clip(delivered.content or '')} was reported as sent, and not all of it was.", fix
    ids = delivered.message_ids
    if any(id.startswith("{") for id in ids):
        return "A whole response was reported as a message's id.", "Return only the id in it."
    standing = [
        post for post in arrived if not (post.deleted or is_stranded_draft(trial, said, post))
    ]
    if ids and (lost := [post for post in standing if not any(post.id in id for id in ids)]):
        fix = "Return the platform's id of every message that the payload became."
        return f"The message {lost[0].id!r} was posted, and {list(ids)} reported.", fix
    return None
