"""What a lab's kernel remembers: its sessions, and the talk that waits for a turn."""

from __future__ import annotations

from itertools import islice, takewhile

from channels_demo.lab.base import BaseLab
from channels_demo.lab.views import chat, look
from channels_demo.lab.views.look import Html, div, muted, tag
from channels_demo.rig import Step
from channels_demo.why.text import scrub, short
from kernel import Session
from kernel.extras.envelope import format_excerpt
from kernel.keys import history_key

SHOWN = 8


class Memory:
    """It follows the steps, because listing a whole store would cost more with every message."""

    def __init__(self, lab: BaseLab) -> None:
        self.lab = lab
        self.markup = Html()
        self.sessions: dict[str, Session] = {}  # The most recently used come last.
        self.places: dict[str, str] = {}  # By history key.
        self._noted = 0

    async def update(self) -> None:
        for step in takewhile(
            lambda step: step not in self.lab.running, self.lab.steps[self._noted :]
        ):
            self._note(step)
            self._noted += 1
        self.markup = await self._draw()

    def _note(self, step: Step) -> None:
        for result in step.results:
            if session := result.session:
                self.sessions.pop(session.key, None)
                self.sessions[session.key] = session
            if result.kept_in_history and result.facts:
                own = result.preflight.history.key if result.preflight else None
                where = result.facts.conversation
                key = history_key(result.facts, own)
                self.places.pop(key, None)
                self.places[key] = chat.place(step.post) if step.post else where.id

    async def _draw(self) -> Html:
        sessions = [
            div(tag("b", f"turn {each.turns} "), muted(look.breakable(each.key)))
            for each in islice(reversed(self.sessions.values()), SHOWN)
        ]
        pending: list[Html] = []
        for key, place in list(islice(reversed(self.places.items()), SHOWN)):
            if entries := await self.lab.inbound.history.pending(key):
                pending.append(div(tag("b", f"{len(entries)} in ", tag("bdi", place))))
                lines = (short(scrub(format_excerpt(each)), 70) for each in entries[-3:])
                pending += [div(muted(tag("bdi", line))) for line in lines]
            else:
                self.places.pop(key, None)
        return look.columns(
            _section("Pending history", pending, "Nothing waits for the next turn."),
            _section(f"Sessions ({len(self.sessions):,})", sessions, "No turn has run yet."),
            width=280,
        )


def _section(title: str, lines: list[Html], empty: str) -> Html:
    body = div(*(lines or [muted(empty)]), style="font-size:12px;word-break:break-word")
    return look.join([look.heading(title), body])
