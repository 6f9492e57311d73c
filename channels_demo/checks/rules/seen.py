"""The rules for what people see, and for what the adapter reports of it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise

from channels_demo.checks.record import Said, Turn
from channels_demo.checks.rules.rule import (
    DOUBTS,
    WAITS,
    Fault,
    Rule,
    clip,
    is_undermined,
    place,
    speaker,
    troubles,
)
from channels_demo.checks.story import CHOICES
from channels_demo.checks.texts import answer_marks, inline_styles, lost_in_answer
from channels_demo.checks.trial import Trial
from channels_demo.rig import Lane
from channels_demo.toolkit.scene import Effect, Post
from kernel import PermanentError, Settlement
from kernel.extras.causes import causes

MAX_TYPING_LEFT = 10  # Seconds. Some platforms have no way to stop it but to let it expire.
_ADDRESS = "Put the thread in ReplyPlan, and pass info.reply on for every part, draft and file."
_SHARED = "Keep nothing about one reply on the adapter: turns run side by side."
_QUOTED = re.compile("“.*?”")
_ESCAPE = (
    "Escape the agent's text once, after cutting it, in posts, drafts and edits alike. "
    "(A simulator of your own must give `publish` what people read, not the wire's markup.)"
)


def repeated(said: Iterable[str], shown: Iterable[str]) -> list[str]:
    """The agent's words that people read more often than it said them."""
    wanted = Counter(word for text in said for word in re.findall(r"\w+", text))
    seen = Counter(word for text in shown for word in re.findall(r"\w+", text))
    return [word for word in wanted if seen[word] > wanted[word]]


@Rule
def right_place(trial: Trial) -> Iterator[Fault]:
    """All that the bot shows is where the question was asked, and notifies no room."""
    for said in _all(trial):
        asked = said.post
        effects = [effect for call in said.calls for effect in call.effects]
        threads = {effect.thread for effect in effects if effect.kind == "post"}
        is_planned = any(turn.context.reply.message_thread_id for turn in said.turns)
        is_split = len(threads) > 1 or (is_planned and threads == {None} and "threads" in trial.can)
        for effect in effects:
            what = {"post": "A post", "typing": "Typing"}.get(effect.kind, f"The {effect.kind}")
            if effect.post and effect.post.pings_room:
                yield Fault(f"{what} notified the whole room.", _ESCAPE, speaker(said))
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
def read_truly(trial: Trial) -> Iterator[Fault]:
    """People read what the agent said: whole, once, in order, and as it was written."""
    for said in _all(trial):
        for happened, fix in _misread(trial, said) if said.turns else ():
            yield Fault(happened, fix, speaker(said))
    calm = [
        said for said in trial.messages if said.turns and said.posts and not troubles(said.lanes)
    ]
    order = trial.sim.sent
    for first, second in combinations(calm, 2):
        is_together = first.turns[0].context.session_key == second.turns[0].context.session_key
        is_late = order.index(first.posts[-1]) > order.index(second.posts[0])
        if is_together and is_late and len(first.turns) == 1 and not first.turns[0].is_cut_off:
            fix = "Await every send inside deliver, and set Event.conversation_id to the room's id."
            yield Fault(f"{clip(second.post.text)} was answered out of turn.", fix, speaker(second))


@Rule
def reported_truly(trial: Trial) -> Iterator[Fault]:
    """What `deliver` reports is what happened."""
    for said in _all(trial):
        lane = said.turns[0].lane if said.turns else None  # A later attempt resumes this one.
        for settlement in lane.result.deliveries if lane and lane.result else ():
            if lane and (wrong := _misreported(trial, lane, said, settlement)):
                yield Fault(*wrong, lane.result)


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
            if call.failure == "rate_limit" and again.time - call.time > 60:
                waited = f"Told to wait 3 seconds, it waited {again.time - call.time:,.0f}."
                yield Fault(waited, "Give RateLimitedError the wait in seconds.", lane.result)
    is_calm = not (troubles(trial.lanes) or any(map(is_undermined, trial.messages)))
    for where, until in trial.sim.typing_until.items():
        if is_calm and until > trial.clock.now() + MAX_TYPING_LEFT:
            fix = "When typing is called with on=False, tell the platform."
            yield Fault(f"The bot is still shown typing in {place(*where)}.", fix)


def _all(trial: Trial) -> list[Said]:
    return list(dict.fromkeys(trial.said.values()))


def _is_in_place(trial: Trial, effect: Effect, said: Said) -> bool:
    asked = said.post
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


def _misread(trial: Trial, said: Said) -> Iterator[tuple[str, str]]:
    written = {turn.number: turn.text for turn in trial.turns}
    own_turns = said.turns + (said.offer.turns if said.offer else [])  # A choice edits its offer.
    for effect in (effect for call in said.calls for effect in call.effects):
        for number in {turn for turn, _ in answer_marks(effect.text)}:
            if all(turn.number != number for turn in own_turns):
                yield (
                    f"People read {clip(effect.text)}, from the answer to another message.",
                    _SHARED,
                )
            elif wrong := lost_in_answer(written[number], effect.text):
                yield (
                    f"The agent wrote {clip(wrong[0])}, and people read {clip(wrong[1])}.",
                    _ESCAPE,
                )

    turn = said.turns[-1]
    posts = [post for post in said.posts if not _is_stranded_draft(trial, said, post)]
    # The kernel's notice of a cut-off answer quotes that answer's start.
    shown = "\n".join(_QUOTED.sub("", post.text) for post in posts)
    marks = answer_marks(shown)
    own = [mark for mark in marks if mark[0] == turn.number]
    if twice := repeated([_spell(answer_marks(turn.text))], [_spell(own)]):
        has_draft = said.answer.is_streamed and hasattr(trial.adapter, "preview")
        fix = "Edit the draft that info.preview_id names, and return its id from preview. "
        fix = fix * has_draft + "Repeat a send only if it surely failed, or under the same key."
        if "crash" in troubles(said.lanes) or len(said.lanes) > len(said.step.events):
            fix += " `idempotent` must not be longer than the platform remembers a key."
        yield f"People read {twice[0].replace('_', '.')} twice, in {len(posts)} messages.", fix
    if own != sorted(own):
        yield "The parts of the answer came out of order.", "Await each send before the next."
    names = [file.name for post in posts for file in post.files]
    if len(names) > len(said.turns):
        yield f"People got {len(names)} files for one.", "Send each file once, not with each part."

    if strays := [name for name in names if name.startswith("turn") and not _is_own(said, name)]:
        yield f"People got {strays[0]}, a file of another answer.", _SHARED
    elif names and turn.file.endswith(".pdf") and not all(_is_own(said, name) for name in names):
        yield f"{turn.file} came as {names[0]}.", "Upload a file under Media.name, not its path's."
    is_calm = not (troubles(said.lanes) or is_undermined(said) or said.lost_its_draft)
    if is_calm and len(said.turns) == 1 and _was_redone(trial, said):
        fix = "Keep a draft within the platform's limits for an edit, in size and in number."
        yield "The platform refused to finish the draft, though nothing was set to fail.", fix

    result = speaker(said)
    if not result or result.error or not result.admission.runs_agent:
        return
    if any(each.outcome == "unknown" for each in result.deliveries):
        return
    yield from _incomplete(trial, said, turn, posts, shown)
    if len(own) < len(marks) and not _is_disowned(trial, said, shown):
        fix = "Return the id of every message from deliver, and let delete remove that message."
        yield "Part of an answer that was cut off still stands beside the new one.", fix


def _incomplete(
    trial: Trial, said: Said, turn: Turn, posts: list[Post], shown: str
) -> Iterator[tuple[str, str]]:
    """What is missing from an answer that was reported as sent."""
    answer = said.answer
    if missing := [mark for mark in answer_marks(turn.text) if mark not in answer_marks(shown)]:
        fix = "Send every part, read each response, and raise if one failed. Give each its own key."
        marks = _spell(missing).replace("_", ".")
        yield f"It was reported as sent, and people never read {marks}.", fix
    elif wrong := lost_in_answer(turn.text, shown):
        fix = "Cut with kernel.chunk, which loses nothing."
        yield f"The agent wrote {clip(wrong[0])}, and people read {clip(wrong[1])}.", fix
    writes = {each.post: call for call in trial.sim.calls for each in call.effects}  # The last.
    bodies = str([writes[post].body for post in posts])
    for address in re.findall(r"\]\((.*?)\)", answer.odd) if turn.text else ():
        if address not in bodies.replace("\\", ""):
            yield f"The link lost its address, {address}.", "Show a link's address, or link to it."
    styles = {style for post in posts for style in trial.sim.styles_of(post)}
    is_rendered = styles and "**" not in bodies and "](" not in bodies and not answer.filler
    if lost := sorted(inline_styles(turn.text) - styles) if is_rendered else None:
        fix = "Put each span over its own text, counting in the platform's unit."
        yield f"People did not see {lost[0][1]!r} as {lost[0][0]}.", fix
    if answer.file and not (any(post.files for post in posts) or turn.file in shown):
        fix = "Send payload.media, or raise RefusedError if the adapter cannot."
        yield f"It was reported as sent, and {answer.file} never came.", fix
    buttons = [label for post in posts for label in post.buttons]
    if answer.choices and buttons not in ([], list(CHOICES)):
        yield f"The buttons said {buttons}.", "Show each of info.buttons once, on the last part."


def _spell(marks: Iterable[tuple[int, int]]) -> str:
    return " ".join(f"A{turn}_{place}" for turn, place in marks)


def _is_own(said: Said, file: str) -> bool:
    return any(turn.file == file for turn in said.turns)


def _was_redone(trial: Trial, said: Said) -> bool:
    """Was a draft deleted after a send that the platform refused?"""
    sends = [call for call in said.calls if trial.sim.is_send(call.method)]
    has_deleted = any(effect.kind == "delete" for call in sends for effect in call.effects)
    return has_deleted and not all(call.effects for call in sends)


def _is_stranded_draft(trial: Trial, said: Said, post: Post) -> bool:
    """A draft stays on screen if its id never came back, or if nothing could remove it."""
    trouble = troubles(said.lanes) - WAITS
    failures = sum(call.failure is not None for call in said.calls)
    could_delete = hasattr(trial.adapter, "delete") and trouble == {"refused"} and failures == 1
    if not (said.answer.is_streamed and trouble) or could_delete:
        return False
    marks = set(answer_marks(post.text))
    later = said.posts[said.posts.index(post) + 1 :]
    again = {mark for each in later for mark in answer_marks(each.text)}
    return bool(marks) and marks < again


def _is_disowned(trial: Trial, said: Said, shown: str) -> bool:
    """What a failed attempt left must be deleted or, where that cannot be, marked as cut off."""
    can_delete = hasattr(trial.adapter, "delete") and getattr(trial.adapter, "durable", False)
    can_delete = can_delete and said.turns[-1].time - said.turns[0].time < 3600  # Not too late.
    has_doubt = any(call.response is None or call.failure for call in said.calls)
    return has_doubt or is_undermined(said) or ("cut off" in shown and not can_delete)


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
        fix = "Raise NotDispatchedError only if nothing can have arrived: not after a timeout, a"
        happened = (
            f"It was reported as {settlement.label}, and people read {clip(arrived[0].text)}."
        )
        return happened, f"{fix} server error or a first part."
    if outcome == "unknown" and not has_doubt:
        fix = "Raise NotDispatchedError when the platform said no, and send the parts with a Pacer."
        return "It was reported as in doubt, though the platform had answered every call.", fix
    is_final = any(isinstance(each, PermanentError) for each in causes(settlement.error))
    if (
        is_final
        and troubles([lane]) in ({"unauthorized"}, {"unreachable"})
        and not said.answer.file
    ):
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
    standing = [
        post for post in arrived if not (post.deleted or _is_stranded_draft(trial, said, post))
    ]
    if ids and (lost := [post for post in standing if not any(post.id in id for id in ids)]):
        fix = "Return the platform's id of every message that the payload became."
        return f"The message {lost[0].id!r} was posted, and {list(ids)} reported.", fix
    return None
