"""A reference kernel that turns a chat platform's event into an agent's reply.

Start reading at `receive` in inbound.py, and leave extras/ for later. A comment such as "G5" marks
where one of these guarantees is kept:

G1   A refusal is never an exception: the event ends in a `Result` with a reason.
G2   The policy is enforced, and an adapter's `drop` or `handled` stops the run.
G3   `finalize` runs once on every path, and hides no earlier error.
G4   Every stage leaves a timed event, with no secret, and of the text only a short preview.
G5   An event that is delivered twice is answered once.
G6   A session runs one turn at a time, in arrival order.
G7   Conversations, accounts and people share no session unless the user links them.
G8   Pending history loses nothing, holds nothing that the policy hides, and cannot be forged.
G9   `observe_only` runs the agent and shows nothing.
G10  A reply goes where the event's reply plan says.
G11  No cut-off answer stands as if whole, and `channel-kit serve` leaves nobody hanging.
G12  What was deleted or edited out before its turn began does not reach the agent.
G13  Nobody whom the policy refuses can hold up a room, stop a turn, or crowd others out.
"""

# ruff: noqa: I001
from kernel.access import Access, Authorizer, CommandAccess, DmAccess, GroupAccess, MentionDecision
from kernel.access import decide_command, decide_mention
from kernel.adapter import Adapter, HistoryOptions, Preflight
from kernel.admission import REASONS, Admission
from kernel.clock import Clock
from kernel.context import Context, build_context
from kernel.delivery.contract import NO_REPLY, Delivered, DeliveryInfo, PartialDeliveryError
from kernel.delivery.contract import Payload, Settlement
from kernel.delivery.dispatcher import Agent
from kernel.errors import ConfigError, ContractError, NotDispatchedError, PermanentError
from kernel.errors import RateLimitedError, RefusedError, StoreError
from kernel.extras.assembled import Delivery, NoDelivery
from kernel.extras.choices import is_button
from kernel.extras.chunking import Span, Styled, characters, chunk, utf8_bytes, utf16_units
from kernel.extras.hooks import CANCEL, Hooks
from kernel.extras.offer import Offer
from kernel.extras.overrides import Override
from kernel.extras.pacer import Pacer, Part
from kernel.extras.scheduler import Scheduler
from kernel.extras.sqlite import SqliteStore
from kernel.facts import Conversation, Event, EventClass, Excerpt, Facts, Message, Peer, ReplyPlan
from kernel.facts import Route, Sender, Supplemental
from kernel.gates import GATES, Prior, decide_access, judge
from kernel.history import HistoryWindow
from kernel.inbound import Inbound
from kernel.media import Media, describe_media, to_media
from kernel.order import Place, Queues
from kernel.policy import Policy
from kernel.result import InboundError, Result, StageEvent, Trace
from kernel.routing import Binding, Routing
from kernel.sessions import RecordOptions, Session
from kernel.store import MemoryStore, Store, Table
from kernel.trace import STAGES

__all__ = [
    "CANCEL", "GATES", "NO_REPLY", "REASONS", "STAGES", "Access", "Adapter", "Admission", "Agent",
    "Authorizer", "Binding", "Clock", "CommandAccess", "ConfigError", "Context", "ContractError",
    "Conversation", "Delivered", "Delivery", "DeliveryInfo", "DmAccess", "Event", "EventClass",
    "Excerpt", "Facts", "GroupAccess", "HistoryOptions", "HistoryWindow", "Hooks", "Inbound",
    "InboundError", "Media", "MemoryStore", "MentionDecision", "Message", "NoDelivery",
    "NotDispatchedError", "Offer", "Override", "Pacer", "Part", "PartialDeliveryError", "Payload",
    "Peer", "PermanentError", "Place", "Policy", "Preflight", "Prior", "Queues",
    "RateLimitedError", "RecordOptions", "RefusedError", "ReplyPlan", "Result", "Route", "Routing",
    "Scheduler", "Sender", "Session", "Settlement", "Span", "SqliteStore", "StageEvent", "Store",
    "StoreError", "Styled", "Supplemental", "Table", "Trace", "build_context", "characters",
    "chunk", "decide_access", "decide_command", "decide_mention", "describe_media", "is_button",
    "judge", "to_media", "utf8_bytes", "utf16_units",
]  # fmt: skip
