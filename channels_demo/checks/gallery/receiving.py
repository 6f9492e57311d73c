"""Mistakes in reading an event."""

from itertools import count
from typing import Any

from channels_demo.checks.gallery.index import caught_by
from channels_demo.irc import IrcAdapter
from channels_demo.matrix import MatrixAdapter
from channels_demo.slack import SlackAdapter
from channels_demo.telegram import TelegramAdapter
from channels_demo.toolkit.events import MESSAGE
from kernel import Admission, Event, EventClass, Facts, Route


def spoil(facts: Any, part: str, **changes: Any) -> Any:
    """Good facts with one part changed."""
    return facts.replace(**{part: getattr(facts, part).replace(**changes)})


@caught_by("answers_a_mention")
class NeverSeesAMention(SlackAdapter):
    """Looks for the bot's name, where Slack writes its id."""

    def resolve(self, event: Event) -> Any:
        return spoil(super().resolve(event), "message", mentioned="@bot" in event.raw_text)


@caught_by("answers_a_direct_message")
class EveryRoomIsAGroup(MatrixAdapter):
    """Never reads `is_direct` or `m.direct`."""

    def resolve(self, event: Event) -> Any:
        return spoil(super().resolve(event), "conversation", kind="group")


@caught_by("same_words_twice_are_two_messages")
class DedupesByText(TelegramAdapter):
    """Takes equal text for a redelivery."""

    def ingest(self, raw: Any) -> Any:
        event: Any = super().ingest(raw)
        return event.replace(id=f"{event.conversation_id}:{event.raw_text}")


@caught_by("ids_differ_across_rooms")
class ForgetsTheChatId(TelegramAdapter):
    """Uses `message_id` alone, which starts at 1 in every chat."""

    def ingest(self, raw: Any) -> Any:
        event: Any = super().ingest(raw)
        return event.replace(id=event.id.partition(":")[2] or event.id)


@caught_by("redelivery_is_answered_once")
class NumbersEventsItself(MatrixAdapter):
    """Counts events instead of reading their ids."""

    numbers = count()

    def ingest(self, raw: Any) -> Any:
        event: Any = super().ingest(raw)
        return event.replace(id=next(self.numbers))


@caught_by("twins_are_answered_once")
class TrustsTheEventId(SlackAdapter):
    """Dedupes on `event_id`, which differs between `message` and `app_mention`."""

    def ingest(self, raw: Any) -> Any:
        event: Any = super().ingest(raw)
        return event and event.replace(id=raw.get("event_id") or event.id)


@caught_by("ignores_its_own_echo")
class HearsItself(MatrixAdapter):
    """Never compares the sender with its own id."""

    def preflight(self, event: Event) -> None:
        return None

    def resolve(self, event: Event) -> Any:
        return spoil(super().resolve(event), "sender", is_self=False)


@caught_by("ignores_other_bots")
class TakesBotsForPeople(SlackAdapter):
    """Overlooks `bot_id`."""

    def resolve(self, event: Event) -> Any:
        return spoil(super().resolve(event), "sender", is_bot=False)


@caught_by("conversations_have_their_own_sessions")
class OneSessionForAllDms(TelegramAdapter):
    """Lets strangers share a context."""

    def resolve(self, event: Event) -> Facts:
        facts = super().resolve(event)
        is_dm = facts.conversation.kind == "direct"
        return facts.replace(route=Route(route_session_key="main")) if is_dm else facts


@caught_by("threads_have_their_own_sessions")
class KeysThreadsOnTheLastEvent(MatrixAdapter):
    """Takes a thread's latest event, not its root, as its id."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        return spoil(facts, "conversation", thread_id=facts.conversation.thread_id and event.id)


@caught_by("a_follow_up_continues_the_session")
class ThreadsBehindTheKernelsBack(SlackAdapter):
    """Routes the question to the channel's session, and answers in a thread."""

    def resolve(self, event: Event) -> Any:
        facts: Any = super().resolve(event)
        where = facts.conversation
        return facts.replace(route=Route(route_session_key=f"{where.id}/{where.thread_id}"))


@caught_by("a_name_is_not_an_identity")
class KnowsPeopleByName(TelegramAdapter):
    """Uses the display name as the sender's id."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        return spoil(facts, "sender", id=facts.sender.name or facts.sender.id)


@caught_by("a_name_is_not_an_identity")
class TrustsTheNick(IrcAdapter):
    """Anybody can take a nick that is free."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        return spoil(facts, "sender", id=facts.sender.name)


@caught_by("chatter_becomes_context")
class ThrowsChatterAway(TelegramAdapter):
    """Does the mention gate's job, and forgets what it skips."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        is_for_us = facts.message.mentioned or facts.conversation.kind == "direct"
        return facts if is_for_us or facts.supplemental else Admission.drop("not_for_us")


@caught_by("finds_a_mention_anywhere")
class SlicesByCodePoint(TelegramAdapter):
    """Uses UTF-16 offsets as Python indices, so an emoji hides the mention after it."""

    def resolve(self, event: Event) -> Any:
        text = event.raw_text
        offset = len(text.partition("@bot")[0].encode("utf-16-le")) // 2
        return spoil(super().resolve(event), "message", mentioned=text[offset:][:4] == "@bot")


@caught_by("imagines_no_mention")
class SearchesForItsName(MatrixAdapter):
    """Finds "bot" in "robot"."""

    def resolve(self, event: Event) -> Any:
        return spoil(super().resolve(event), "message", mentioned="bot" in event.raw_text)


@caught_by("a_broadcast_is_no_mention")
class AnswersAnnouncements(SlackAdapter):
    """Takes `<!channel>` personally."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        return spoil(facts, "message", mentioned=True) if "<!" in event.raw_text else facts


@caught_by("a_reply_to_the_bot_counts")
class AnswersEveryReply(TelegramAdapter):
    """Never asks who wrote the original."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        implicit = ["reply_to_bot"] if facts.supplemental else []
        return spoil(facts, "message", implicit_mentions=implicit)


@caught_by("sees_a_command_behind_a_mention")
class LeavesTheMentionIn(SlackAdapter):
    """With `<@U0BOT>` in front, `/reset` is no command, and anybody's reaches the agent."""

    def resolve(self, event: Event) -> Any:
        return spoil(super().resolve(event), "message", command_body=event.raw_text)


@caught_by("an_edit_starts_no_turn")
class AnswersEdits(MatrixAdapter):
    """An `m.replace` is an `m.room.message` too."""

    def classify(self, event: Event) -> EventClass:
        sort = super().classify(event)
        return MESSAGE if sort.reason == "edit" else sort


@caught_by("a_reaction_starts_no_turn")
class AnswersReactions(MatrixAdapter):
    """Hands a reaction to the agent as if it had been typed."""

    def ingest(self, raw: Any) -> Any:
        if raw.get("type") == "m.reaction":
            raw = raw | {"type": "m.room.message", "content": {"msgtype": "m.text", "body": "👍"}}
        return super().ingest(raw)


@caught_by("a_join_starts_no_turn")
class AnswersJoinNotices(SlackAdapter):
    """Overlooks `subtype`, which marks "has joined the channel" as a notice."""

    def classify(self, event: Event) -> EventClass:
        return MESSAGE if "has joined" in event.raw_text else super().classify(event)


@caught_by("a_picture_alone_is_a_message")
class NeedsText(SlackAdapter):
    """No text, no turn."""

    def classify(self, event: Event) -> EventClass:
        sort = super().classify(event)
        return sort if event.raw_text else sort.replace(can_start_agent_turn=False)


@caught_by("a_caption_is_text")
class IgnoresCaptionEntities(TelegramAdapter):
    """Reads `entities`, but not `caption_entities`."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        return spoil(facts, "message", mentioned=False) if facts.media else facts


@caught_by("an_album_is_one_turn")
class AnswersEachPhoto(TelegramAdapter):
    """Overlooks `media_group_id`."""

    async def preflight(self, event: Event) -> None:
        return None


@caught_by("a_damaged_event_raises_nothing")
class TrustsThePayload(TelegramAdapter):
    """Reads a field outside `ingest`, where a missing one is a crash."""

    def ingest(self, raw: Any) -> Any:
        self.update = raw
        return super().ingest(raw)

    def resolve(self, event: Event) -> Any:
        username = self.update["message"]["from"]["username"]
        return spoil(super().resolve(event), "sender", username=username)
