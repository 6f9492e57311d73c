"""What became of each message, kept for 30 days so that `channel-kit why` can say.

An outcome holds the facts that the gates read, and no text unless the bot records. It is written in
the commit that takes its event out of the inbox.
"""

from collections import deque
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from channels_demo.serve.log import admission_of, sender_in, without_peoples_words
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

HOUR = 60 * 60
DAY = 24 * HOUR
KEEP_DAYS = 30
# Rows are reused in a ring, so no flood can fill the disk. Senders whom the policy refuses and
# unknown ones have rings apart, and past a daily share a sender's new outcomes replace their own.
RINGS = {"welcome": 200_000, "refused": 50_000, "unknown": 50_000}
DAILY_SHARE = 1000
WELCOME_GATES = (None, "command_gate", "mention_gate")  # These object to a message, not its sender.
MAX_NAME = 200
_NAMES = ("name", "username", "display_label")
MAX_TEXT = 2000
MAX_PROMPT = 50_000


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


@dataclass(slots=True, kw_only=True)
class Outcome(Index):
    """One event's result. Whatever its run did not find out is None."""

    account: str
    summary: str
    rules: str  # A key of RULES.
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
    """Writes them. It never waits for the disk: the caller's next write commits its rows."""

    def __init__(self, inbound: Inbound) -> None:
        self.store = inbound.store
        self.clock = inbound.clock
        self._counts: dict[str, int] = {}
        self._rows_by_sender: Recent[object, deque[str]] = Recent(10_000)
        self._rules: tuple[Policy, Routing, float] | None = None
        self._rules_key = ""

    async def load(self) -> None:
        for ring in RINGS:
            self._counts[ring] = await self.store.get(COUNTERS, f"outcomes {ring}") or 0

    async def keep(self, event: Stored, result: Result, summary: str, with_text: bool) -> None:
        outcome = _outcome_of(event, result, summary, await self._keep_rules(result))
        if with_text:
            _add_text(outcome, result)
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
        self._counts[ring] += 1
        row = f"{ring} {self._counts[ring] % RINGS[ring]}"
        rows.append(row)
        await self.store.put(COUNTERS, f"outcomes {ring}", self._counts[ring], wait=False)
        return row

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


def _outcome_of(event: Stored, result: Result, summary: str, rules: str) -> Outcome:
    sent = ((result.event and result.event.timestamp) or 0) / 1000
    outcome = Outcome(
        time=sent if abs(sent - event.received) < KEEP_DAYS * DAY else event.received,
        channel=result.channel,
        account=result.account,
        is_duplicate=result.admission.reason == "duplicate",
        summary=summary,
        rules=rules,
        stage=result.stage,
        admission=admission_of(result) if result.is_decided else None,
        gate=result.gate,
        error=event.error,
        warnings=tuple(without_peoples_words(each, result) for each in result.warnings),
        event_class=result.event_class if result.stage == "classify" else None,
    )
    if result.event:
        outcome.event_id = result.event.id
        outcome.edits = result.event_class.edits if result.event_class else None
        outcome.where = _distinct(result.event.conversation_id)
    if result.resolved:
        outcome.facts = without_words(result.resolved, result.policy)
        room = outcome.facts.conversation
        ids = room.id, room.parent_id, room.native_channel_id, *outcome.where
        outcome.where = _distinct(*ids, room.label)
    if sender := sender_in(result):
        sender = _with_short_names(sender, *_NAMES)
        outcome.who = _distinct(sender.id, sender.name, sender.username)
        outcome.sender = None if outcome.facts else sender
    if result.prior:
        outcome.prior = {name: value for name, value in result.prior._asdict().items() if value}
    return outcome


def without_words(facts: Facts, policy: Policy) -> Facts:
    """Fields are named one by one, so that a new one which holds text is not kept by mistake."""
    message = facts.message
    return Facts(
        sender=_with_short_names(facts.sender, *_NAMES),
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
    too_long = [name for name in fields if len(getattr(model, name) or "") > MAX_NAME]
    changes = {name: getattr(model, name)[:MAX_NAME] for name in too_long}
    return model.copy_with(**changes) if changes else model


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
