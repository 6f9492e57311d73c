"""The rule for what the agent sees around a message."""

from collections.abc import Iterator
from itertools import combinations

from channels_demo.checks.record import Said, Turn
from channels_demo.checks.rules.message import misnamed, mistold
from channels_demo.checks.rules.rule import Fault, Rule, clip, place, speaker, troubles
from channels_demo.checks.texts import message_marks, unpadded
from channels_demo.checks.trial import Trial
from channels_demo.rig import Step
from kernel import Supplemental

_CORRECT = "In classify, return EventClass({}=<the message's Event.id>), with its conversation_id."
_EXCERPTS = "Give each Excerpt its own author and text, oldest first, from this thread alone."
Marked = dict[str, tuple[Said, int]]  # The message that has a mark, and which of its versions.


@Rule
def true_context(trial: Trial) -> Iterator[Fault]:
    """The agent's context is its own conversation, as that stands now."""
    marked = {
        mark: (said, number)
        for said in trial.messages
        for number, version in enumerate(said.versions)
        for mark in message_marks(version.text)
    }
    for asked in trial.said.values():
        for turn in asked.turns:
            faults = (*_outdated(trial, asked, turn, marked), *_false(trial, asked, turn, marked))
            yield from (fault._replace(result=turn.lane.result) for fault in faults)
    yield from _forgotten_talk(trial)
    yield from _mixed_sessions(trial)


def _outdated(trial: Trial, asked: Said, turn: Turn, marked: Marked) -> Iterator[Fault]:
    """What the prompt holds that is from another room, deleted, or edited out."""
    # A redelivery after a failure goes on with a turn that began earlier, and quotes the same.
    began = next(each for each in asked.turns if each.lane.result or each is turn).time

    def is_settled(step: Step | None) -> bool:
        lanes = [lane for lane in trial.lanes if lane.step is step and not lane.is_echo]
        is_early = step is not None and trial.done_at.get(step, began) < began - 1
        return is_early and not troubles([*lanes, turn.lane])

    for mark in message_marks(turn.context.prompt):
        if mark not in marked:
            continue
        said, number = marked[mark]
        text = clip(said.versions[number].text)
        if said.post.room is not asked.post.room:
            yield Fault(
                f"{text}, from {said.post.room.name}, was shown in {asked.post.room.name}.",
                "Use the room's own id as Conversation.id, and keep no message on the adapter.",
            )
        elif is_settled(said.deletion):
            yield Fault(f"{text} was deleted, and the agent saw it.", _CORRECT.format("retracts"))
        elif any(is_settled(later.step) for later in said.versions[number + 1 :]):
            yield Fault(f"{text} was edited out, and the agent saw it.", _CORRECT.format("edits"))


def _false(trial: Trial, asked: Said, turn: Turn, marked: Marked) -> Iterator[Fault]:
    """What is wrong with the pending history or the thread's past."""
    thread = (turn.context.supplemental or Supplemental()).thread
    past: list[Said] = []
    for position, excerpt in enumerate((*thread, *turn.context.history)):
        mark = next(iter(message_marks(excerpt.body)), "")
        is_shared = any(each.id == excerpt.id for each in thread[: min(position, len(thread))])
        if mark not in marked or (is_shared and excerpt.id and position < len(thread)):
            continue  # What a message shares follows it, under the same id.
        said, number = marked[mark]
        typed = unpadded(said.versions[number].text)  # A long one may be cut.
        if wrong := misnamed(trial, excerpt.sender, said.post.author):
            if not said.post.forwarded_from:
                yield Fault(f"The author of {clip(excerpt.body)} was {wrong}.", _EXCERPTS)
        elif lost := mistold(trial, typed, excerpt.body):
            yield Fault(f"{clip(typed)} was shown as {clip(excerpt.body)}: {lost}.", _EXCERPTS)
        if position < len(thread):
            past.append(said)
            if said is asked or asked.post.thread not in (said.post, said.post.thread):
                yield Fault(f"{clip(excerpt.body)} was shown as this thread's past.", _EXCERPTS)
    if past != sorted(past, key=trial.messages.index):
        yield Fault("The thread's past was out of order.", _EXCERPTS)
    if thread and asked in trial.messages and not troubles([turn.lane]):
        # Of a long thread, the start may be left out. What was said last may not.
        before = trial.messages[: trial.messages.index(asked)]
        for last in [each for each in before if each.post.thread is asked.post.thread][-1:]:
            is_due = last.marks and not (last.is_heard or last.deletion)
            if is_due and not last.marks & set(message_marks(turn.context.prompt)):
                yield Fault(f"The thread's past lacked {clip(last.post.text)}.", _EXCERPTS)


def _forgotten_talk(trial: Trial) -> Iterator[Fault]:
    """Talk that was not for the bot must reach a later turn in the same place."""
    seen = {mark for turn in trial.turns for mark in message_marks(turn.context.prompt)}
    for number, said in enumerate(trial.messages):
        post = said.post
        is_lost = said.deletion or post.author.is_bot or not said.is_heard
        if said.turns or is_lost or troubles(said.lanes):
            continue
        later = [each.post for each in trial.messages[number + 1 :] if each.turns]
        is_due = any((each.room, each.thread) == (post.room, post.thread) for each in later)
        if is_due and said.marks and not said.marks & seen:
            yield Fault(
                f"{clip(post.text)} was said before the next turn, which did not see it.",
                "Return facts with mentioned=False for talk that is not for the bot. "
                "An edit's Event carries the new text.",
                speaker(said),
            )


def _mixed_sessions(trial: Trial) -> Iterator[Fault]:
    """A session is where its answers are. Whether a DM's threads share one is left open."""
    answered = [
        (said.posts[0], said.turns[0]) for said in trial.messages if said.posts and said.turns
    ]
    for (post, turn), (other_post, other_turn) in combinations(answered, 2):
        if "direct" in (turn.context.reply.mode, other_turn.context.reply.mode):
            continue
        is_shared = turn.context.session_key == other_turn.context.session_key
        is_same_room = post.room is other_post.room
        is_same_place = is_same_room and post.thread is other_post.thread
        if is_shared != is_same_place and not (is_shared and is_same_room and post.room.partner):
            places = [place(each.room, each.thread) for each in (post, other_post)]
            yield Fault(
                f"The turns in {places[0]} and in {places[1]} had "
                f"{'one session' if is_shared else 'two sessions'}.",
                "Give Conversation the room's id and the thread's. Leave `route` to the kernel.",
                other_turn.lane.result,
            )
