"""The rules for where the bot shows things, and for its manners."""

from collections.abc import Iterator
from itertools import pairwise

from channels_demo.checks.record import Said
from channels_demo.checks.rules.rule import (
    Fault,
    Rule,
    is_undermined,
    place,
    speaker,
    troubles,
)
from channels_demo.checks.trial import Trial
from channels_demo.toolkit.scene import Effect, Post

MAX_TYPING_LEFT = 10  # Seconds. Some platforms have no way to stop it but to let it expire.
_NO_PINGS = (
    "On every path, drafts and edits too, escape the text or tell the platform that it mentions "
    "nobody. With no such way, put a zero-width space after the @."
)
_ADDRESS = "Put the thread in ReplyPlan, and pass info.reply on for every part, draft and file."


@Rule
def right_place(trial: Trial) -> Iterator[Fault]:
    """All that the bot shows is where the question was asked, and notifies no room."""
    for said in trial.all_said:
        asked = said.post
        effects = [effect for call in said.calls for effect in call.effects]
        threads = {effect.thread for effect in effects if effect.kind == "post"}
        is_planned = any(turn.context.reply.message_thread_id for turn in said.turns)
        is_split = len(threads) > 1 or (is_planned and threads == {None} and "threads" in trial.can)
        for effect in effects:
            what = {"post": "A post", "typing": "Typing"}.get(effect.kind, f"The {effect.kind}")
            if effect.post and effect.post.pings_room:
                yield Fault(f"{what} notified the whole room.", _NO_PINGS, speaker(said))
            elif not _is_in_place(trial, effect, said) or (effect.kind == "post" and is_split):
                where = f"{what} went to {place(effect.room, effect.thread)}"
                happened = f"{where}. The question was in {place(asked.room, asked.thread)}"
                happened += (
                    ", and its answer belongs in one." if is_split and not asked.thread else "."
                )
                yield Fault(happened, _ADDRESS, speaker(said))
            elif effect.post and not _may_answer(effect.post.reply_to, said):
                fix = "Set ReplyPlan.reply_to_id to the id of the message that is being answered."
                yield Fault(f"The answer replies to {effect.post.reply_to}.", fix, speaker(said))


@Rule
def well_mannered(trial: Trial) -> Iterator[Fault]:
    """The bot waits when it is told to, and stops typing when it is done."""
    for lane in trial.lanes:
        early = [call.time for call in lane.calls if call.failure == "too_soon"]
        # One such call may be on its way before the wait is known.
        if any(third - first < 3 for first, third in zip(early, early[2:], strict=False)):
            fix = "Raise RateLimitedError with the platform's own wait, in seconds, under a Pacer."
            yield Fault(f"It tried {len(early)} times before the wait was over.", fix, lane.result)
        for call, again in pairwise(lane.calls):
            is_held = call.failure == "rate_limit" and trial.sim.is_send(call.method)
            if is_held and again.time - call.time > 60:
                waited = f"Told to wait 3 seconds, it waited {again.time - call.time:,.0f}."
                yield Fault(waited, "Give RateLimitedError the wait in seconds.", lane.result)
    is_calm = not (troubles(trial.lanes) or any(map(is_undermined, trial.messages)))
    for where, until in trial.sim.typing_until.items():
        if is_calm and until > trial.clock.now() + MAX_TYPING_LEFT:
            fix = "When typing is called with on=False, tell the platform."
            yield Fault(f"The bot is still shown typing in {place(*where)}.", fix)


def _is_in_place(trial: Trial, effect: Effect, said: Said) -> bool:
    asked = said.post
    if any(turn.context.reply.mode == "direct" for turn in said.turns) and not asked.room.partner:
        return effect.room.partner is asked.author and effect.thread is None
    if effect.room is not asked.room:
        return False
    if effect.kind == "typing" and effect.thread is None and "thread_typing" not in trial.can:
        return True
    if said.offer:
        return effect.thread in (asked.thread, asked, said.offer.post)
    return effect.thread is asked.thread or (asked.thread is None and effect.thread is asked)


def _may_answer(original: Post | None, said: Said) -> bool:
    asked = said.post
    if original is None or said.offer:
        return True
    is_nearby = original.author is asked.author and abs(original.time - asked.time) < 5
    return is_nearby or original is asked.thread
