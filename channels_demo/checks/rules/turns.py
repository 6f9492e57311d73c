"""The rules for what starts a turn."""

from collections.abc import Iterator

from channels_demo.checks.record import Said
from channels_demo.checks.rules.rule import Fault, Rule, clip, is_undermined, speaker, troubles
from channels_demo.checks.texts import message_marks
from channels_demo.checks.trial import Trial
from channels_demo.toolkit.mentions import mask_code
from channels_demo.toolkit.scene import Person
from kernel import Result

ECHO = Fault(
    "The bot's own post came back as an event, and started a turn. Live, it would never stop.",
    "Set Sender(is_self=True) when the sender is bot_id, or drop the event in preflight.",
)
_NO_TURN = {
    "missing_mention": "Set Message(mentioned=True) for the bot's id anywhere in a text or caption,"
    ' kind="direct" in a DM, and implicit_mentions=["reply_to_bot"] in a reply to the bot.',
    "duplicate": "Give each message an Event.id of its own: the platform's id, with the room's.",
    "self": "Set Sender(is_self=True) only for the bot's own id.",
    "bot": "Set Sender(is_bot=True) only where the platform says that the sender is a bot.",
    "error": "Catch a look-up's failure, and go on without what it would have told.",
    "not_an_event": "ingest returned None for a message. Return an Event.",
}

_NOT_FOR_US = (
    "Count only this bot's own id as a mention or a reply to it, and not in a forward or in code. "
    "Set is_bot for a bot, and mentions_others when somebody else is named."
)


def why_no_turn(result: Result | None) -> str:
    """The advice for a message that should have reached the agent."""
    reason = result.admission.reason if result else ""
    stage = result.stage if result else "ingest"
    return _NO_TURN.get(reason, f"It ended at {stage}. Let every real message through there.")


@Rule
def one_turn(trial: Trial) -> Iterator[Fault]:
    """Each message for the bot starts one turn, and nothing else starts any."""
    for turn in trial.turns:
        step = turn.lane.step
        if turn.lane.is_echo:
            yield ECHO._replace(result=turn.lane.result)
        elif step not in trial.said:
            fix = "In classify, let only new messages start a turn."
            yield Fault(f"This started a turn: {step.story()}", fix, turn.lane.result)
    for said in trial.messages:
        text = clip(said.versions[0].text)
        result = speaker(said)
        is_wanted = _is_for_bot(trial, said)
        # To fail, and be tried again, is right where a look-up says which policy applies.
        is_held = result and result.retryable and "whole_events" not in trial.can
        if is_wanted and not (said.turns or said.deletion or is_held or _is_merged(trial, said)):
            yield Fault(f"{text} never reached the agent.", why_no_turn(result), result)
        elif is_wanted is False and said.turns and not _leads_a_mention(trial, said):
            fix = _NOT_FOR_US
            yield Fault(f"{text} was not for the bot, and started a turn.", fix, result)
        elif _ran_twice(said):
            fix = "Build Event.id from the message's own id alone, the same in each event about it."
            yield Fault(f"{text} started {len(said.turns)} turns.", fix, result)


@Rule
def one_choice(trial: Trial) -> Iterator[Fault]:
    """A choice reaches the agent once, and only from the person who was asked."""
    offers = [said for said in trial.messages if said.answer.choices]
    for asked in offers:
        is_pressed = all(said.post in asked.posts for said in trial.all_said if said.offer is asked)
        if is_pressed or len(offers) == 1:  # A typed answer could be for any of them.
            yield from _mischosen(trial, asked)


def _mischosen(trial: Trial, asked: Said) -> Iterator[Fault]:
    tries = [said for said in trial.said.values() if said.offer is asked]
    result = speaker(asked)
    is_whole = result and not result.error and not is_undermined(asked)
    if not is_whole or troubles(lane for said in (asked, *tries) for lane in said.lanes):
        return
    day = asked.turns[-1].time + 24 * 3600 if asked.turns else 0
    own = [each for each in tries if each.step.arguments["who"] == asked.post.author.name]
    wanted = [each for each in own[:1] if trial.done_at.get(each.step, 0) < day]
    taken = [each for each in tries for turn in each.turns if turn.context.choice]
    fix = "Report a press as an interaction of whoever pressed, with Message(pressed=<its value>)."
    if taken != wanted:
        who = " and ".join(each.step.arguments["who"].title() for each in taken) or "nobody"
        yield Fault(f"The choice was taken from {who}.", fix, speaker((taken or wanted)[-1]))
    elif taken and (told := taken[0].turns[0].context.choice) != taken[0].step.arguments["label"]:
        yield Fault(f"The agent was told {told!r}.", fix, speaker(taken[0]))


def _is_for_bot(trial: Trial, said: Said) -> bool | None:
    """None where platforms differ, as in a thread that the bot has spoken in."""
    post = said.post
    bot = trial.sim.bot
    text = said.versions[0].text
    parts = trial.sim.split_mentions(mask_code(text) if "code" in trial.can else text)
    named = [part for part in parts if isinstance(part, Person)]
    if post.author.is_bot or not said.is_heard:
        return False
    if post.room.partner or (bot in named and not post.forwarded_from):
        return True
    if post.reply_to and post.reply_to.author is bot:
        return None if named or troubles(said.lanes) or is_undermined(said) else True
    if any(person in trial.sim.people.values() for person in named) and not post.forwarded_from:
        return False  # It names only somebody else.
    answered = [each.post for each in trial.said.values() if each is not said and each.turns]
    if post.thread and (
        post.thread.author is bot or any(post.thread in (each, each.thread) for each in answered)
    ):
        return None
    return False


def _is_merged(trial: Trial, said: Said) -> bool:
    """Did it share a turn with the same person's message from a moment before or after?"""
    post = said.post
    # After downtime, a message that comes again may be joined by one that was sent much later.
    own = (other for other in trial.messages if other.post.author is post.author)
    again = [turn for other in own if "crash" in troubles(other.lanes) for turn in other.turns]
    if any(said.marks & set(message_marks(turn.context.text)) for turn in again):
        return True
    return any(
        not said.marks or said.marks & set(message_marks(turn.context.prompt))
        for other in trial.messages
        if (other.post.author, other.post.room, other.post.thread)
        == (post.author, post.room, post.thread)
        and abs(other.post.time - post.time) < 5
        for turn in other.turns
    )


def _leads_a_mention(trial: Trial, said: Said) -> bool:
    """Was a message for the bot merged into this one, as the next part of a paste would be?"""
    merged = set(message_marks(said.turns[0].context.text)) - said.marks
    own = (other for other in trial.messages if other.post.author is said.post.author)
    return any(other.marks & merged and _is_for_bot(trial, other) is not False for other in own)


def _ran_twice(said: Said) -> bool:
    """A turn may run again only if the one before failed or was killed."""
    return any(turn.lane.result and not turn.lane.result.error for turn in said.turns[:-1])
