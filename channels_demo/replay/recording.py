"""A recording: one or more files from one platform, and the people in them."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property
from itertools import islice

from channels_demo.platforms import Platform
from channels_demo.replay.files import RecordingError
from channels_demo.replay.readers.base import Participant, Reader
from channels_demo.replay.readers.native import Capture

# What an id looks like. A bot with such an id need not appear in the recording.
ID_SHAPES = {
    "slack": r"[A-Z][A-Z0-9_]+",
    "telegram": r"[0-9]{1,18}",
    "matrix": r"@[^:\s]+:\S+",
    "feishu": r"ou_\S+",
}


class Recording:
    """Made by `open_recording`. It holds no state of a run, so it can be replayed many times."""

    def __init__(
        self, runs_on: Platform, readers: Sequence[Reader], passed_over: Sequence[str] = ()
    ):
        self.runs_on = runs_on
        self.platform = runs_on.name
        self.readers = readers
        self._passed_over = passed_over
        self.kind = " and ".join(dict.fromkeys(reader.kind for reader in readers))
        self._is_capture = all(isinstance(reader, Capture) for reader in readers)

    def __repr__(self) -> str:
        return f"<Recording {self.kind}: {self.total:,} messages, {len(self.people):,} people>"

    @property
    def total(self) -> int:
        """How many messages it has. A replay makes each a row, or counts it as skipped."""
        return sum(reader.total for reader in self.readers)

    @cached_property
    def people(self) -> list[Participant]:
        """Everyone who can be cast as the bot: named bots first, then in order of appearance."""
        everyone = {person.id: person for person in self._everyone()}
        return sorted(everyone.values(), key=lambda person: not (person.is_bot and person.name))

    def has_at_most(self, messages: int) -> bool:
        """Without counting all of a long capture."""
        entries = (each for reader in self.readers for each in reader.entries(Participant("0")))
        return next(islice(entries, messages, None), None) is None

    def cast(self, who: str | int | Participant, name: str | None = None) -> Participant:
        """The participant with that id or name. `name` sets the username that mentions use."""
        if not isinstance(who, Participant):
            who = self._find(str(who).strip(), named=bool(name))
        return who._replace(username=name.strip().removeprefix("@")) if name else who

    def suggest(self, who: str) -> str:
        """The closest participants, as a hint to append to an error."""
        names = {name: person for person in self.people for name in _names(person)}
        wanted = who.removeprefix("@").casefold()
        close = get_close_matches(wanted, names, n=8, cutoff=0.6)
        close += [name for name in names if wanted and wanted in name]
        people = list(dict.fromkeys(names[name] for name in close)) or self.people
        lead = "closest" if close else "participants include"
        return f"; {lead}: {', '.join(map(str, people[:5]))}" if people else ""

    def notes(self, bot: Participant) -> list[str]:
        """What a replay with this bot has to assume."""
        notes = [*self._passed_over, *(note for each in self.readers for note in each.notes(bot))]
        if not self._is_capture and all(person.id != bot.id for person in self._everyone()):
            hint = self.suggest(bot.id)
            notes.append(f"{bot.id} is not in the recording, so it joins as a newcomer{hint}.")
        if self.platform == "telegram" and not bot.username:
            notes.append("Telegram mentions go by username; give the bot's with --bot-name.")
        return list(dict.fromkeys(notes))

    def _everyone(self) -> Iterator[Participant]:
        return (person for reader in self.readers for person in reader.people())

    def _find(self, who: str, named: bool) -> Participant:
        if self.platform == "telegram":
            who = re.sub(r"^user(?=[0-9]+$)", "", who)  # As an export writes an id.
        shape = ID_SHAPES.get(self.platform)
        is_id = re.fullmatch(shape, who) if shape else named or self._is_capture
        if is_id and self._is_capture:  # A capture is what the bot heard; it may never speak.
            return Participant(who)
        matches = {}
        wanted = who.removeprefix("@").casefold()
        for person in self._everyone():
            if person.id == who:
                return person
            if wanted in _names(person):
                matches[person.id] = person
        if len(matches) == 1:
            return matches.popitem()[1]
        if matches:
            choices = ", ".join(map(str, matches.values()))
            raise RecordingError(f"{who!r} could be any of {choices}; give the id")
        if is_id:
            return Participant(who)
        problem = f"nobody in the recording is called {who!r}, and it is no {self.platform} id"
        if not shape:
            problem = f"{who!r} never speaks in the recording (add --bot-name if that is right)"
        raise RecordingError(problem + self.suggest(who))


def _names(person: Participant) -> list[str]:
    names = (person.name, person.username, person.real_name, person.id)
    return [name.removeprefix("@").casefold() for name in names if name]
