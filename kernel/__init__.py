"""A reference kernel that turns a chat platform's event into an agent's reply.

Start reading at `kernel.inbound`.
"""

from kernel.access import (
    Access,
    Authorizer,
    CommandAccess,
    DmAccess,
    GroupAccess,
    MentionDecision,
    decide_command,
    decide_mention,
)
from kernel.adapter import Adapter, HistoryOptions, Preflight
from kernel.admission import REASONS, Admission
from kernel.clock import Clock
from kernel.context import Context, build_context
from kernel.delivery.contract import (
    CANCEL,
    NO_REPLY,
    Delivered,
    Delivery,
    DeliveryInfo,
    Hooks,
    NoDelivery,
    PartialDeliveryError,
    Payload,
    Settlement,
)
from kernel.delivery.dispatcher import Agent
from kernel.errors import (
    ConfigError,
    ContractError,
    NotDispatchedError,
    PermanentError,
    RateLimitedError,
    RefusedError,
    StoreError,
)
from kernel.extras.chunking import Span, Styled, characters, chunk, utf8_bytes, utf16_units
from kernel.extras.pacer import Pacer, Part
from kernel.extras.sqlite import SqliteStore
from kernel.facts import (
    Conversation,
    Event,
    EventClass,
    Excerpt,
    Facts,
    Message,
    Peer,
    ReplyPlan,
    Route,
    Sender,
    Supplemental,
)
from kernel.gates import GATES, Prior, decide_access, judge
from kernel.history import HistoryWindow
from kernel.inbound import Inbound
from kernel.media import Media, describe_media, to_media
from kernel.order import Place, Queues
from kernel.policy import Override, Policy
from kernel.result import InboundError, Result, StageEvent, Trace
from kernel.routing import Binding, Routing
from kernel.scheduler import Scheduler
from kernel.sessions import RecordOptions, Session
from kernel.store import MemoryStore, Store, Table
from kernel.trace import STAGES

__all__ = [
    "CANCEL",
    "GATES",
    "NO_REPLY",
    "REASONS",
    "STAGES",
    "Access",
    "Adapter",
    "Admission",
    "Agent",
    "Authorizer",
    "Binding",
    "Clock",
    "CommandAccess",
    "ConfigError",
    "Context",
    "ContractError",
    "Conversation",
    "Delivered",
    "Delivery",
    "DeliveryInfo",
    "DmAccess",
    "Event",
    "EventClass",
    "Excerpt",
    "Facts",
    "GroupAccess",
    "HistoryOptions",
    "HistoryWindow",
    "Hooks",
    "Inbound",
    "InboundError",
    "Media",
    "MemoryStore",
    "MentionDecision",
    "Message",
    "NoDelivery",
    "NotDispatchedError",
    "Override",
    "Pacer",
    "Part",
    "PartialDeliveryError",
    "Payload",
    "Peer",
    "PermanentError",
    "Place",
    "Policy",
    "Preflight",
    "Prior",
    "Queues",
    "RateLimitedError",
    "RecordOptions",
    "RefusedError",
    "ReplyPlan",
    "Result",
    "Route",
    "Routing",
    "Scheduler",
    "Sender",
    "Session",
    "Settlement",
    "Span",
    "SqliteStore",
    "StageEvent",
    "Store",
    "StoreError",
    "Styled",
    "Supplemental",
    "Table",
    "Trace",
    "build_context",
    "characters",
    "chunk",
    "decide_access",
    "decide_command",
    "decide_mention",
    "describe_media",
    "judge",
    "to_media",
    "utf8_bytes",
    "utf16_units",
]  # fmt: skip
