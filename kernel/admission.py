"""The four outcomes of an event, and every reason that the kit gives for one."""

from functools import lru_cache
from typing import Literal

from pydantic import Field

from kernel.model import Id, Model

AdmissionKind = Literal["dispatch", "observe_only", "handled", "drop"]


class Admission(Model):
    """What becomes of an event, and why. Admissions are frozen, so equal ones are cached."""

    kind: AdmissionKind = Field(description="Answer, run silently, consume, or skip.")
    reason: Id = Field(description="A key of REASONS, or an adapter's own word.")
    detail: str | None = Field(None, description="More for a person to read; never message text.")
    record_history: bool = Field(False, description="Keep the message as context for later.")
    notice: str | None = Field(None, description="Tells a sender whom the gates admit of a drop.")

    @staticmethod
    @lru_cache
    def dispatch(reason: str) -> "Admission":
        """Run the agent and show its reply. The gates still apply."""
        return Admission(kind="dispatch", reason=reason)

    @staticmethod
    @lru_cache
    def observe_only(reason: str = "observer") -> "Admission":
        """Run the agent and show nothing. The gates still apply."""
        return Admission(kind="observe_only", reason=reason)

    @staticmethod
    @lru_cache
    def handled(reason: str) -> "Admission":
        """The event was consumed without a turn."""
        return Admission(kind="handled", reason=reason)

    @staticmethod
    @lru_cache
    def drop(reason: str, **more: str | bool | None) -> "Admission":
        """Skip the event. `more` may give `detail`, `record_history` and `notice`."""
        return Admission.model_validate({"kind": "drop", "reason": reason, **more})

    @property
    def runs_agent(self) -> bool:
        return self.kind in ("dispatch", "observe_only")

    @property
    def why(self) -> str:
        """The reason in words."""
        words = REASONS.get(self.reason) or self.reason.replace("_", " ")
        return f"{words} ({self.detail})" if self.detail else words


REASONS = {
    # dispatch
    "direct_message": "a direct message from an allowed sender",
    "mentioned": "the bot was mentioned",
    "reply_to_bot": "a reply to the bot",
    "quoted_bot": "it quotes the bot",
    "bot_thread_participant": "the bot takes part in this thread",
    "native": "the platform marks it as meant for the bot",
    "command": "a control command that the sender may use",
    "mention_not_required": "no mention is needed here",
    "choice": "an answer to the bot's choices",
    "unprompted": "sent with no message to answer",
    "assembled": "the caller supplied the context",
    # observe_only
    "observer": "this agent only watches",
    # handled
    "message": "a message that cannot start a turn",
    "interaction": "a button, menu or form",
    "reaction": "a reaction",
    "lifecycle": "news about the room, not a message",
    "unknown": "a kind of event that the adapter does not know",
    "edit": "an edit of an earlier message",
    "notice": "an automated notice, which must never be answered",
    "encrypted": "encrypted, and could not be decrypted",
    "merged": "merged into one turn with an earlier message",
    "stopped": "stopped with /stop",
    # drop
    "not_an_event": "not an event",
    "malformed": "malformed",
    "too_large": "past a limit",
    "duplicate": "already seen",
    "backlog": "sent before the bot joined",
    "self": "the bot's own message",
    "bot": "sent by a bot",
    "bot_loop": "too many messages from this bot",
    "dm_disabled": "direct messages are off",
    "dm_not_allowed": "the sender may not send direct messages",
    "pairing_required": "the sender is not paired yet",
    "group_disabled": "the bot is off in this conversation",
    "sender_not_allowed": "the sender is not on the allowlist",
    "command_not_allowed": "the sender may not use control commands",
    "missing_mention": "no mention",
    "no_such_choice": "no offer here has that choice",
    "not_asked": "the choice is somebody else's to make",
    "already_chosen": "the choice has been made",
    "choice_expired": "the offer has expired",
    "deleted": "deleted before it was answered",
    "queue_full": "too many turns are waiting in this session",
    "error": "something failed before a decision",
}
