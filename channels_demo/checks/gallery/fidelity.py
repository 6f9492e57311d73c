"""Mistakes that only a longer story shows."""

from dataclasses import replace
from typing import Any

from channels_demo.checks.gallery.index import caught_by
from channels_demo.checks.gallery.receiving import spoil
from channels_demo.matrix import MatrixAdapter
from channels_demo.slack import SlackAdapter
from channels_demo.telegram import TelegramAdapter
from channels_demo.toolkit.events import EDIT
from kernel import DeliveryInfo, Event, NotDispatchedError, Payload, ReplyPlan


@caught_by("the_whole_text_arrives")
class CountsInSeconds(TelegramAdapter):
    """Passes `date` on as it is."""

    def ingest(self, raw: Any) -> Any:
        event: Any = super().ingest(raw)
        return event.replace(timestamp=event.timestamp and event.timestamp // 1000)


@caught_by("every_file_arrives")
class LosesFileNames(MatrixAdapter):
    """Takes a file's type and address, and not its name."""

    def __init__(self, api: Any, bot_id: str) -> None:
        super().__init__(api, bot_id=bot_id)

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        return facts.replace(media=[item.replace(name=None) for item in facts.media])


@caught_by("a_quote_comes_with_its_author")
class QuotesTheAsker(TelegramAdapter):
    """Reads `from` in the reply, where it should in `reply_to_message`."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        quote = facts.supplemental and facts.supplemental.quote
        wrong = quote and quote.replace(sender=facts.sender)
        return spoil(facts, "supplemental", quote=wrong) if wrong else facts


@caught_by("a_forward_names_its_origin")
class HidesTheOrigin(TelegramAdapter):
    """Overlooks `forward_origin`, so a stranger's words pass for the sender's."""

    def resolve(self, event: Event) -> Any:
        return super().resolve(event).replace(supplemental=None)


@caught_by("the_bots_thread_needs_no_mention")
class TakesThreadsForTopics(SlackAdapter):
    """In a topic, every message needs a mention."""

    def resolve(self, event: Event) -> Any:
        return spoil(super().resolve(event), "conversation", is_topic=True)


@caught_by("a_threads_past_is_fetched")
class SkipsTheThread(SlackAdapter):
    """Its own `preflight` takes the place of the one that loads a thread."""

    async def preflight(self, event: Event) -> None:
        return None


@caught_by("strangers_stay_out")
class VouchesForQuotes(TelegramAdapter):
    """Answers a question that is the policy's."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        quote = facts.supplemental and facts.supplemental.quote
        wrong = quote and quote.replace(sender_allowed=True)
        return spoil(facts, "supplemental", quote=wrong) if wrong else facts


@caught_by("an_edit_changes_what_is_read")
class OnlySkipsEdits(TelegramAdapter):
    """Starts no turn for an edit, and does not say what it edits."""

    def classify(self, event: Event) -> Any:
        return super().classify(event).replace(edits=None)


@caught_by("a_deletion_takes_it_back")
class OnlySkipsRedactions(MatrixAdapter):
    """Starts no turn for a redaction, and does not say what it removes."""

    def classify(self, event: Event) -> Any:
        return super().classify(event).replace(retracts=None)


@caught_by("answers_are_read_as_written")
class TidiesSpaces(TelegramAdapter):
    """Runs code's lines together."""

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Any:
        return await super().deliver(payload.replace(text=" ".join(payload.text.split())), info)


@caught_by("a_file_is_sent_or_refused")
class SendsOnlyText(SlackAdapter):
    """Never looks at `payload.media`."""

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Any:
        return await super().deliver(payload.replace(media=()), info)


@caught_by("choices_are_offered_and_counted")
class PromisesButtons(MatrixAdapter):
    """Says that it has buttons, so the kernel does not list the choices."""

    has_buttons = True


@caught_by("a_draft_becomes_the_answer")
class DraftsOutsideTheThread(SlackAdapter):
    """Only `deliver` passes the thread on."""

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        elsewhere = spoil(info.context, "reply", message_thread_id=None)
        return await super().preview(text, replace(info, context=elsewhere))


@caught_by("typing_shows_while_it_works")
class NeverStopsTyping(MatrixAdapter):
    """Leaves it to the timeout."""

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        await super().typing(True, info)


@caught_by("conversations_at_once_stay_apart")
class RemembersTheLastRoom(TelegramAdapter):
    """Keeps the chat on the adapter, where the next event overwrites it."""

    def resolve(self, event: Event) -> Any:
        facts = super().resolve(event)
        self.last = facts.reply
        return facts

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Any:
        context = info.context.replace(reply=self.last)
        return await super().deliver(payload, replace(info, context=context))


@caught_by("every_reply_mode_holds")
class TypesInPublic(MatrixAdapter):
    """Shows typing where the question was, though the answer is private."""

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        public = info.context.replace(reply=ReplyPlan(to=info.context.conversation.id))
        await super().typing(on, replace(info, context=public))


@caught_by("a_vanished_question_is_answered")
class NeedsTheOriginal(TelegramAdapter):
    """Leaves out `allow_sending_without_reply`."""

    def place(self, info: DeliveryInfo) -> Any:
        return {"chat_id": info.reply.target, "reply_to_message_id": info.reply.reply_to_id}


@caught_by("a_moved_room_is_followed")
class ForgetsMovedChats(TelegramAdapter):
    """Learns a group's new id, and starts each process with an empty state."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "state" or not hasattr(self, "state"):
            super().__setattr__(name, value)


@caught_by("any_call_may_fail")
class CallsEveryErrorUnsent(SlackAdapter):
    """Only a timeout leaves it in doubt, yet `internal_error` may have posted too."""

    async def deliver(self, payload: Payload, info: DeliveryInfo) -> Any:
        try:
            return await super().deliver(payload, info)
        except TimeoutError:
            raise
        except Exception as error:
            raise NotDispatchedError(str(error)) from error


@caught_by("a_restart_forgets_nothing")
class SaltsItsIds(TelegramAdapter):
    """As Python's `hash` does, with another salt in each process."""

    def ingest(self, raw: Any) -> Any:
        self.salt: int = getattr(self, "salt", len(self.api.calls))  # type: ignore[attr-defined]
        event: Any = super().ingest(raw)
        return event.replace(id=f"{event.id}/{self.salt}")


@caught_by("a_crash_doubles_nothing")
class PretendsToDelete(SlackAdapter):
    """Leaves half of an old answer above the new one."""

    async def delete(self, message_id: str, info: DeliveryInfo) -> None:
        return None


@caught_by("other_wordings_are_understood")
class SkipsEverySubtype(SlackAdapter):
    """A reply that is also sent to the channel has one too."""

    def ingest(self, raw: Any) -> Any:
        return None if "subtype" in raw["event"] else super().ingest(raw)


@caught_by("notices_change_nothing")
class BelievesAnyEdit(MatrixAdapter):
    """Never asks whether an edit is by the message's author."""

    def classify(self, event: Event) -> Any:
        target = event.raw.edits
        return EDIT.replace(edits=target) if target else super().classify(event)


@caught_by("rare_messages_are_understood")
class ReadsOnlyText(TelegramAdapter):
    """Gives the agent `text`, though a link's address or a poll is elsewhere."""

    def resolve(self, event: Event) -> Any:
        return spoil(super().resolve(event), "message", body_for_agent=event.raw_text)
