"""The sorts of event that the platforms have in common."""

from kernel import EventClass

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
