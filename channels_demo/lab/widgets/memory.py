"""What a lab's kernel remembers: its sessions, and the talk that waits for a turn."""

from __future__ import annotations

from itertools import islice

from channels_demo.lab.views import chat, look
from channels_demo.lab.views.look import Html, div, muted, tag
from channels_demo.rig import Rig, Step
from channels_demo.why.text import scrub, short
from kernel import Session
from kernel.extras.envelope import format_excerpt
from kernel.keys import history_key

SHOWN = 4


class Memory:
    """It follows the steps, because listing a whole store would cost more with every message."""

    def __init__(self, lab: Rig) -> None:
        self.lab = lab
        self.sessions: dict[str, Session] = {}  # The most recently used come last.
        self.places: dict[str, str] = {}  # By history key.
        for step in lab.steps:
            self.note(step)

    def note(self, step: Step) -> None:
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

    async def html(self) -> Html:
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
    return look.join([tag("b", title), body])
