"""What the platforms' events have in common: their sorts, the bot's echoes, and split pastes."""

from collections.abc import Hashable

from channels_demo.toolkit.caches import Recent
from kernel import Admission, Conversation, EventClass, Preflight, Sender

MAX_WRITERS = 1000

MESSAGE = EventClass(kind="message", can_start_agent_turn=True)
COMMAND = EventClass(kind="command", can_start_agent_turn=True, requires_immediate_ack=True)
EDIT = EventClass(kind="message", can_start_agent_turn=False, reason="edit")
OWN_EDIT = EDIT.replace(reason="self")
NOTICE = EDIT.replace(reason="notice")
REACTION = EventClass(kind="reaction", can_start_agent_turn=False)
INTERACTION = EventClass(
    kind="interaction", can_start_agent_turn=False, requires_immediate_ack=True
)
PRESS = INTERACTION.replace(can_start_agent_turn=True)  # On a button of one of our offers.
LIFECYCLE = EventClass(kind="lifecycle", can_start_agent_turn=False)
HANDSHAKE = LIFECYCLE.replace(requires_immediate_ack=True)
UNKNOWN = EventClass(kind="unknown", can_start_agent_turn=False)


def own_echo(sender: Sender, conversation: Conversation) -> Preflight:
    """Drops one of the bot's own posts, and tells the kernel which thread it has spoken in."""
    return Preflight(admission=Admission.drop("self"), sender=sender, conversation=conversation)


class Pastes:
    """A person's app sends a long text as several messages, and nothing marks them as one.

    It cuts only a text longer than `whole`, into parts of at least `part`, and then a rest.
    """

    def __init__(self, part: int, whole: int) -> None:
        self.part = part
        self.whole = whole
        self._last_part: Recent[Hashable, int] = Recent(MAX_WRITERS)

    def may_be_part(self, writer: Hashable, length: int) -> bool:
        """Ask of every message, in order. `writer` is a sender in a conversation."""
        before = self._last_part.pop(writer, 0)
        if length >= self.part:
            self._last_part.put(writer, length)
            return True
        return before + length > self.whole
