"""Finding a bot's past outcomes by sender, room or time, whether or not it is running."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from os import PathLike

from channels_demo.serve.bot import Bot
from channels_demo.serve.config import Config
from channels_demo.serve.operator import open_store
from channels_demo.serve.outcomes import INDEX, OUTCOMES, RULES, Index, Outcome, Rules
from kernel import ConfigError, Event, Policy, Prior, Result, Sender, decide_access
from kernel.extras.safe_text import make_preview

Row = tuple[str, Index]
LIMIT = 20
NEAR_SECONDS = 5 * 60  # People are not exact about when they wrote.
_WHEN = re.compile(
    r"""(?ix)(?P<day>today|yesterday|[12]\d{3}[-/.]\d\d?[-/.]\d\d?)?(?:T|,?\s*(?:at\s+)?)
    (?:(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)|(?=\s*[ap]))(?::(?P<second>\d\d)(?:\.\d+)?)?
    \s*(?:(?P<half>[ap])\.?m\.?)?\s*(?P<zone>Z|UTC|[+-]\d\d:?\d\d)?)?"""
)


class PastError(Exception):
    """How a run failed, as its outcome has it."""


@dataclass(kw_only=True, eq=False, repr=False)
class Incident(Result):
    """A result rebuilt from the store. It has no raw event, trace, context or deliveries."""

    outcome: Outcome
    current_policy: Policy  # `policy` is the one that held then.

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.outcome.time).astimezone()

    @property
    def sender(self) -> Sender | None:
        return _sender(self.outcome)

    @property
    def sender_id(self) -> str | None:
        """As a policy spells it."""
        return self.outcome.sender_id

    @property
    def room_id(self) -> str | None:
        """As a policy spells it."""
        return self.outcome.room_id

    @property
    def heading(self) -> str:
        """When, who and where."""
        parts = [f"{self.time:%Y-%m-%d %H:%M:%S}"]
        if self.sender:
            parts.append(f"from {_named(self.sender_id, self.sender.name or self.sender.username)}")
        if self.resolved and self.resolved.conversation.kind == "direct":
            parts.append("in a DM")
        elif self.room_id:
            label = self.resolved.conversation.label if self.resolved else None
            parts.append(f"in {_named(self.room_id, label)}")
        return " ".join(parts)

    @property
    def text(self) -> str | None:
        """The message, if the bot was recording."""
        return self.outcome.text

    @property
    def prompt(self) -> str | None:
        """What the agent was given, if the bot was recording."""
        return self.outcome.prompt

    @property
    def replies(self) -> list[str]:
        return list(self.outcome.replies)

    @property
    def summary(self) -> str:
        return self.outcome.summary

    def __repr__(self) -> str:
        return f"<Incident {self.heading}: {self.summary}>"


async def find_incidents(
    source: str | PathLike[str] | Bot,
    *,
    sender: str | int | None = None,
    room: str | int | None = None,
    at: str | datetime | None = None,
    limit: int = LIMIT,
) -> list[Incident]:
    """The latest outcomes of a bot, or of the one that a configuration file describes.

    `sender` and `room` are ids or names. `at` is a day, or a local time give or take five minutes.
    """
    if isinstance(source, Bot):
        path = source.path
        today = Rules(source.inbound.policy, source.inbound.routing)
    else:
        config = Config.read(source)
        path = config.store_path
        today = Rules(config.policy, config.routing)
    async with open_store(path) as store:
        rows = sorted(_without_repeats(await store.items(INDEX)), key=lambda row: row[1].time)
        edited = _find_edited(rows)
        if room is not None:
            rows = [(key, each) for key, each in rows if _is_one_of(room, each.channel, each.where)]
        if sender is not None:
            # An event that ended before its sender was known may be theirs, if all else fits.
            is_narrow = room is not None or at is not None
            rows = [
                (key, each)
                for key, each in rows
                if (_is_one_of(sender, each.channel, each.who) if each.who else is_narrow)
            ]
        if at is not None:
            rows = _around(at.isoformat() if isinstance(at, datetime) else at, rows, limit)

        incidents = []
        for key, _ in rows[-limit:]:
            if outcome := await store.get(OUTCOMES, key):
                if key in edited and (original := await store.get(OUTCOMES, edited[key])):
                    outcome.sender = _sender(original)
                    outcome.who = original.who
                rules = await store.get(RULES, outcome.rules) or today
                incidents.append(_rebuild(outcome, rules, today.policy))
        return incidents


def _rebuild(outcome: Outcome, rules: Rules, current_policy: Policy) -> Incident:
    incident = Incident(
        outcome.channel,
        outcome.account,
        rules.policy,
        rules.routing,
        stage=outcome.stage,
        gate=outcome.gate,
        event_class=outcome.event_class,
        error=PastError(outcome.error) if outcome.error else None,
        warnings=outcome.warnings,
        outcome=outcome,
        current_policy=current_policy,
    )
    incident.admission = outcome.admission or incident.admission
    timestamp = round(outcome.time * 1000)
    if id := outcome.event_id:
        incident.event = Event(id=id, timestamp=timestamp, raw_text=outcome.text or "")
    if not outcome.facts:
        return incident

    message = outcome.facts.message
    if outcome.text is not None:  # The gates go on reading the stored command, or none.
        message = message.replace(raw_body=outcome.text, command_body=message.raw_body)
    facts = incident.resolved = outcome.facts.replace(
        message=message, message_id=id, timestamp=timestamp
    )
    if outcome.prior is not None:
        incident.prior = Prior(**outcome.prior)
        access = decide_access(facts, rules.policy, incident.prior)
        route = facts.route or rules.routing.route(facts)
        incident.facts = facts.replace(access=access, route=route)
    return incident


def _named(id: str | None, name: str | None) -> str:
    return f"{make_preview(name)} ({id})" if name else str(id)


def _sender(outcome: Outcome) -> Sender | None:
    return outcome.facts.sender if outcome.facts else outcome.sender


def _without_repeats(rows: list[Row]) -> list[Row]:
    """A duplicate is left in if its time differs, since it may be another message with that id."""
    firsts = {(each.event_id, each.time) for _, each in rows if not each.is_duplicate}
    return [
        (key, each)
        for key, each in rows
        if not (each.is_duplicate and (each.event_id, each.time) in firsts)
    ]


def _find_edited(rows: list[Row]) -> dict[str, str]:
    """For each edit, the row of its message. The edit is given that message's sender."""
    messages = {(each.channel, each.event_id): (key, each) for key, each in rows if each.who}
    edited = {}
    for key, each in rows:
        if each.edits and not each.who and (row := messages.get((each.channel, each.edits))):
            edited[key] = row[0]
            each.who = row[1].who
    return edited


def _is_one_of(wanted: object, channel: str, names: tuple[str, ...]) -> bool:
    """In any letter case, and with or without the platform, an @ or a #."""
    typed = str(wanted).strip().casefold()
    spellings = typed.lstrip("@#"), typed.removeprefix(f"{channel}:").lstrip("@#")
    return any(name.casefold().lstrip("@#") in spellings for name in names)


def _around(when: str, rows: list[Row], limit: int) -> list[Row]:
    """Those of a day, or those nearest to a time. Without a day, the latest day that has any."""
    day, hour = _parse(when)
    if hour is None:
        return [row for row in rows if date.fromtimestamp(row[1].time) == day]
    days = {datetime.fromtimestamp(each.time, hour.tzinfo).date() for _, each in rows}
    for each_day in [day] if day else sorted(days, reverse=True):
        moment = datetime.combine(each_day, hour).timestamp()
        near = [row for row in rows if abs(row[1].time - moment) <= NEAR_SECONDS]
        if near:
            near.sort(key=lambda row: abs(row[1].time - moment))
            return sorted(near[:limit], key=lambda row: row[1].time)
    return []


def _parse(when: str) -> tuple[date | None, time | None]:
    found = _WHEN.fullmatch(when.strip())
    try:
        if found and (found["day"] or found["hour"]):
            return _day(found["day"].lower()) if found["day"] else None, _time_of_day(found)
    except ValueError:
        pass
    examples = '15:02, "yesterday 3:02 pm", "2026-01-31 15:02" or 2026-01-31'
    raise ConfigError(f"cannot read the time {when!r}; write it as {examples}")


def _day(text: str) -> date:
    if text in ("today", "yesterday"):
        return date.today() - timedelta(days=text == "yesterday")
    return date(*map(int, re.findall(r"\d+", text)))


def _time_of_day(found: re.Match[str]) -> time | None:
    if not found["hour"]:
        return None
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"] in "pP" else 0)
    zone = (found["zone"] or "").upper().replace("UTC", "Z")
    rest = ":".join(part or "00" for part in found.group("minute", "second"))
    return time.fromisoformat(f"{hour:02}:{rest}{zone}")
