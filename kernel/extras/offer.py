"""An offer: the choices that an agent has put to one person, and what became of them."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator, Field

from kernel.extras.envelope import plain
from kernel.extras.limits import mend
from kernel.facts import ReplyPlan, Route, Sender
from kernel.model import Model

MAX_CHOICES = 10
MAX_LABEL = 64
MAX_DAYS = 30
_EMOJI_STYLE = re.compile("[\ufe0f\u20e3]")  # These make a keycap of a digit.


class Offer(Model):
    """The kernel stores it before it is shown, and trusts nothing else about a choice."""

    id: str = Field(description="What its buttons name it by.")
    text: str = Field(description="The question, in Markdown.")
    choices: tuple[str, ...] = Field(description="The labels.")
    reference: str | None = Field(None, description="The agent's own name for the question.")
    is_numbered: bool = Field(description="It was shown as a numbered list.")
    expires_at: float = Field(description="Seconds since the epoch.")
    asked: str = Field(description="The id of the person who was asked.")
    room: str = Field(description="The key of the conversation that shows it.")
    route: Route = Field(description="The agent and session that get the answer.")
    reply: ReplyPlan = Field(description="Where it was sent, and where that agent answers.")
    event_id: str | None = Field(None, description="The message that led to it.")
    timestamp: int | None = Field(None, description="That message's time, in milliseconds.")
    message_ids: tuple[str, ...] = Field((), description="The messages that it became.")
    choice: str | None = Field(None, description="The label that was chosen.")
    chosen_by: Sender | None = Field(None, description="Who chose it.")
    chosen_in: str | None = Field(None, description="The id of the event that did.")

    @property
    def note(self) -> str:
        """What was chosen and by whom, as plain text."""
        who = self.chosen_by
        return f"✓ {self.choice} ({plain(who.name or who.username or who.id)})" if who else ""

    def match(self, text: str) -> str | None:
        """The label that a typed answer names."""
        labels = {_fold(label): label for label in self.choices}
        if self.is_numbered:
            labels = {str(n): label for n, label in enumerate(self.choices, 1)} | labels
        return labels.get(_fold(text))


def _fold(text: str) -> str:
    """The same for "Approve" and "approve!", and for "1", "1." and the keycap."""
    text = _EMOJI_STYLE.sub("", unicodedata.normalize("NFKC", text)).replace("🔟", "10")
    words = " ".join(text.casefold().split())
    return words.rstrip(".!。") or words


def _check_labels(labels: tuple[str, ...]) -> tuple[str, ...]:
    if len(labels) > MAX_CHOICES:
        raise ValueError(f"offer at most {MAX_CHOICES} choices")
    for label in labels:
        if not label.strip() or len(label) > MAX_LABEL or label.splitlines() != [label]:
            raise ValueError(f"a choice is one line of 1 to {MAX_LABEL} characters")
    if len(set(map(_fold, labels))) < len(labels):
        raise ValueError("two choices would be typed alike; give each a label of its own")
    return tuple(map(mend, labels))


Labels = Annotated[tuple[str, ...], AfterValidator(_check_labels)]
Lifetime = Annotated[float, Field(gt=0, le=MAX_DAYS * 24 * 60 * 60)]
