"""A reference kernel that turns a chat platform's event into an agent's reply.

Start reading at `kernel.inbound`.
"""

from typing import TYPE_CHECKING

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
from kernel.delivery.chunking import Span, Styled, characters, chunk, utf8_bytes, utf16_units
from kernel.delivery.contract import (
    CANCEL,
    NO_REPLY,
    Delivered,
    Delivery,
    DeliveryInfo,
    Hooks,
    NoDelivery,
    Payload,
    Settlement,
)
from kernel.delivery.dispatcher import Agent
from kernel.delivery.sending import Pacer, Part
from kernel.errors import (
    ConfigError,
    ContractError,
    InboundError,
    NotDispatchedError,
    PartialDeliveryError,
    RateLimitedError,
    StoreError,
)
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
from kernel.gates import GATES
from kernel.history import HistoryWindow
from kernel.inbound import STAGES, Inbound
from kernel.media import Media, describe_media, to_media
from kernel.policy import Override, Policy
from kernel.result import Result
from kernel.routing import Binding, Routing
from kernel.sessions import RecordOptions, Session
from kernel.store import MemoryStore, Store
from kernel.trace import StageEvent, Trace

if TYPE_CHECKING:
    from kernel.store.sqlite import SqliteStore
else:

    def __getattr__(name):
        if name != "SqliteStore":
            raise AttributeError(f"module 'kernel' has no attribute {name!r}")
        from kernel.store.sqlite import SqliteStore  # Most notebooks need no database.

        return SqliteStore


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
    "Policy",
    "Preflight",
    "RateLimitedError",
    "RecordOptions",
    "ReplyPlan",
    "Result",
    "Route",
    "Routing",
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
    "Trace",
    "build_context",
    "characters",
    "chunk",
    "decide_command",
    "decide_mention",
    "describe_media",
    "to_media",
    "utf8_bytes",
    "utf16_units",
]  # fmt: skip
