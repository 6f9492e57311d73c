"""What became of each message: one line in the log, and a row that `channel-kit why` reads.

An outcome holds the facts that the gates read, and no text unless the bot records. It is written in
the commit that takes its event out of the inbox, and kept for 30 days.
"""

import logging
from collections import deque
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from channels_demo.serve.log import log, safe_error, scrub
from channels_demo.serve.tables import COUNTERS, Stored
from channels_demo.toolkit.caches import Recent
from kernel import (
    Admission,
    EventClass,
    Facts,
    Inbound,
    Message,
    Policy,
    Result,
    Routing,
    Sender,
    Table,
)
from kernel.extras.limits import mend
from kernel.extras.safe_text import describe

HOUR = 60 * 60
DAY = 24 * HOUR
KEEP_DAYS = 30
# Rows are reused in a ring, so no flood can fill the disk. Senders whom the policy refuses and
# unknown ones have rings apart, and past a daily share a sender's new outcomes replace their own.
RINGS = {"welcome": 200_000, "refused": 50_000, "unknown": 50_000}
DAILY_SHARE = 1000
RESERVED_ROWS = 20  # A ring's position is stored this far ahead, and so only this often.
ROUTINE = ("self", "lifecycle", "reaction", "not_an_event")  # These are nobody's messages.
WELCOME_GATES = (None, "command_gate", "mention_gate")  # These object to a message, not its sender.
MAX_NAME = 200
MAX_TEXT = 2000
MAX_PROMPT = 50_000
SENDER_NAMES = ("name", "username", "display_label")


@dataclass(slots=True)
class Rules:
    """The settings that an outcome was decided under. Many outcomes share one row."""

    policy: Policy
    routing: Routing


@dataclass(slots=True, kw_only=True)
class Index:
    """The fields of an outcome that a search reads."""

    time: float  # When it was sent, if the event credibly says, or else when it arrived.
    channel: str
    event_id: str | None = None
    is_duplicate: bool = False
    edits: str | None = None  # The id of the message that it edits.
    who: tuple[str, ...] = ()  # The sender's id and names.
    where: tuple[str, ...] = ()  # The room's ids and name.

    @property
    def sender_id(self) -> str | None:
        """As a policy spells it."""
        return f"{self.channel}:{self.who[0]}" if self.who else None

    @property
    def room_id(self) -> str | None:
        """As a policy spells it."""
        return f"{self.channel}:{self.where[0]}" if self.where else None


@dataclass(slots=True, kw_only=True)
class Outcome(Index):
    """One event's result. Whatever its run did not find out is None."""

    account: str
    summary: str
    rules: str = ""  # A key of RULES.
    stage: str
    admission: Admission | None = None
    gate: str | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()
    event_class: EventClass | None = None  # If that ended the run.
    sender: Sender | None = None  # If the run ended before there were facts.
    facts: Facts | None = None  # As the adapter gave them, without words or files.
    prior: dict[str, Any] | None = None
    # These three are kept only if the bot records.
    text: str | None = field(default=None, repr=False)
    prompt: str | None = field(default=None, repr=False)
    replies: tuple[str, ...] = field(default=(), repr=False)


OUTCOMES = Table("outcomes", Outcome, keep_days=KEEP_DAYS)
INDEX = Table("outcomes", Index)  # The same rows, which are read much faster like this.
RULES = Table("outcome_rules", Rules, keep_days=KEEP_DAYS + 1)


class Outcomes:
    """Logs and stores them. It never waits for the disk: the caller's next write is the commit."""

    def __init__(self, inbound: Inbound) -> None:
        self.store = inbound.store
        self.clock = inbound.clock
        self._positions: dict[str, int] = {}
        self._reserved: dict[str, int] = {}
        self._rows_by_sender: Recent[object, deque[str]] = Recent(10_000)
        self._rules: tuple[Policy, Routing, float] | None = None
        self._rules_key = ""

    async def load(self) -> None:
        for ring in RINGS:
            self._reserved[ring] = await self.store.get(COUNTERS, f"outcomes {ring}") or 0
        self._positions = dict(self._reserved)

    async def note(self, event: Stored, result: Result, with_text: bool) -> None:
        if result.admission.reason in ROUTINE and not (result.error or result.warnings):
            if log.isEnabledFor(logging.DEBUG):
                log.debug(_log_line(event, result, _outcome_of(event, result)))
            return
        outcome = _outcome_of(event, result)
        log.log(logging.WARNING if event.error else logging.INFO, _log_line(event, result, outcome))
        if with_text:
            _add_text(outcome, result)
        await self.keep(result, outcome)

    async def keep(self, result: Result, outcome: Outcome) -> None:
        outcome.rules = await self._keep_rules(result)
        await self.store.put(OUTCOMES, await self._next_row(result, outcome), outcome, wait=False)

    async def _next_row(self, result: Result, outcome: Outcome) -> str:
        share = self.clock.now() // DAY, result.channel, outcome.who[:1] or outcome.where
        rows = self._rows_by_sender.get(share) or deque()
        self._rows_by_sender.put(share, rows)
        if len(rows) >= DAILY_SHARE:
            rows.rotate(-1)
            return rows[-1]
        is_welcome = result.facts and result.gate in WELCOME_GATES
        ring = "welcome" if is_welcome else "refused" if outcome.who else "unknown"
        self._positions[ring] += 1
        if self._positions[ring] > self._reserved[ring]:
            self._reserved[ring] += RESERVED_ROWS
            await self.store.put(COUNTERS, f"outcomes {ring}", self._reserved[ring], wait=False)
        rows.append(f"{ring} {self._positions[ring] % RINGS[ring]}")
        return rows[-1]

    async def _keep_rules(self, result: Result) -> str:
        """The row is written again each hour, so that it outlives the outcomes that name it."""
        current = result.policy, result.routing, self.clock.now() // HOUR
        if current != self._rules:
            self._rules = current
            text = result.policy.model_dump_json() + result.routing.model_dump_json()
            self._rules_key = sha256(text.encode()).hexdigest()[:12]
            rules = Rules(result.policy, result.routing)
            await self.store.put(RULES, self._rules_key, rules, wait=False)
        return self._rules_key


def _log_line(event: Stored, result: Result, outcome: Outcome) -> str:
    fields = {
        "event": event.number,
        "channel": event.channel,
        "id": outcome.event_id,
        "admission": result.admission.kind,
        "reason": result.admission.reason,
        "session": result.session_key,
        "sender": outcome.sender_id,
        "room": outcome.room_id,
    }
    known = " ".join([f"{name}={value}" for name, value in fields.items() if value])
    warnings = "".join([f" Warning: {each}." for each in outcome.warnings])
    return f"outcome {known} | {outcome.summary}{warnings}"


def _outcome_of(event: Stored, result: Result) -> Outcome:
    admission = result.admission
    summary = result.summary
    if admission.reason == "malformed" and admission.detail:  # The adapter may quote the event.
        admission = admission.replace(detail=scrub(admission.detail, result))
        summary = summary.replace(result.admission.why, admission.why)
    if error := result.error:
        summary = summary.replace(describe(error).rstrip("."), safe_error(error, result))
    elif admission.kind == "dispatch" and not result.deliveries:
        summary += " The agent said nothing."
    sent = ((result.event and result.event.timestamp) or 0) / 1000
    outcome = Outcome(
        time=sent if abs(sent - event.received) < KEEP_DAYS * DAY else event.received,
        channel=result.channel,
        account=result.account,
        is_duplicate=admission.reason == "duplicate",
        summary=scrub(f"{summary} Set aside." if event.error else summary),
        stage=result.stage,
        admission=admission if result.is_decided else None,
        gate=result.gate,
        error=event.error,
        warnings=tuple(scrub(each, result) for each in result.warnings),
        event_class=result.event_class if result.stage == "classify" else None,
    )
    if result.event:
        outcome.event_id = result.event.id
        outcome.edits = result.event_class.edits if result.event_class else None
        outcome.where = _distinct(result.event.conversation_id)
    if result.resolved:
        outcome.facts = facts_to_keep(result.resolved, result.policy)
        room = outcome.facts.conversation
        ids = room.id, room.parent_id, *room.ids, *outcome.where
        outcome.where = _distinct(*ids, room.label)
    known = result.resolved or result.preflight
    if known and known.sender:
        sender = _with_short_names(known.sender, *SENDER_NAMES)
        outcome.who = _distinct(sender.id, sender.name, sender.username)
        outcome.sender = None if outcome.facts else sender
    if result.prior:
        outcome.prior = {name: value for name, value in result.prior._asdict().items() if value}
    return outcome


def facts_to_keep(facts: Facts, policy: Policy) -> Facts:
    """Fields are named one by one, so that a new one which holds text is not kept by mistake."""
    message = facts.message
    return Facts(
        sender=_with_short_names(facts.sender, *SENDER_NAMES),
        conversation=_with_short_names(facts.conversation, "label"),
        reply=facts.reply,
        message=Message(
            raw_body=message.first_word if message.first_word in policy.commands else "",
            mentioned=message.mentioned,
            mentions_others=message.mentions_others,
            implicit_mentions=message.implicit_mentions,
            can_detect_mention=message.can_detect_mention,
        ),
        channel=facts.channel,
        account=facts.account,
        route=facts.route,
        access=facts.access,
        admission=facts.admission,
    )


def _distinct(*names: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))


def _with_short_names(model: Any, *fields: str) -> Any:
    for name in fields:
        if len(value := getattr(model, name) or "") > MAX_NAME:
            model = model.copy_with(**{name: value[:MAX_NAME]})
    return model


def _add_text(outcome: Outcome, result: Result) -> None:
    if result.resolved:
        outcome.text = _cut(result.resolved.message.text, MAX_TEXT)
    elif result.event:
        outcome.text = _cut(result.event.text, MAX_TEXT)
    if result.context:
        outcome.prompt = _cut(result.context.prompt, MAX_PROMPT)
    outcome.replies = tuple(_cut(reply, MAX_PROMPT) for reply in result.replies)


def _cut(text: str, limit: int) -> str:
    """The middle goes, because a prompt ends with the current message."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} […] {text[-limit // 2 :]}"
    return mend(text)
