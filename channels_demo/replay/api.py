"""What the adapter calls during a replay: a simulator, and the recording for what that knows."""

import json
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from channels_demo.platforms import Platform
from channels_demo.replay.pacing import JOB
from channels_demo.replay.readers.base import ODD_SHAPE, Participant
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.scene import Json
from kernel import Clock

MAX_CALLS = 20  # What lives longer brings on full garbage collections, which walk a whole export.
RECENT_EVENTS = 10_000
THREAD_REPLIES = 50


class Homeserver:
    """Answers for the Matrix events that have been played, whichever file they were in."""

    def __init__(self) -> None:
        # By room and id. They are kept as JSON, which the garbage collector need not walk.
        self._events: Recent[tuple[str, str], str] = Recent(RECENT_EVENTS)
        self._threads: Recent[tuple[str, str], tuple[str, ...]] = Recent(RECENT_EVENTS)

    def hear(self, event: Any) -> None:
        with suppress(*ODD_SHAPE, RecursionError):
            room = event["room_id"]
            id = event["event_id"]
            if (room, id) in self._events:  # Saved pages overlap, and a sync can repeat itself.
                return
            self._events.put((room, id), json.dumps(event))
            match event["content"].get("m.relates_to"):
                case {"rel_type": "m.thread", "event_id": root}:
                    replies = (*self._threads.get((room, root), ()), id)
                    self._threads.put((room, root), replies[-THREAD_REPLIES:])
                case {"rel_type": "m.replace", "event_id": original}:
                    self._edit(room, original, event)

    def answer(self, method: str) -> Json | None:
        """A quoted message or a thread's past, if the call asks for one."""
        if not method.startswith("GET "):
            return None
        match [unquote(segment) for segment in method.partition("?")[0].split("/")]:
            case [*_, room, "event", id]:
                return self._event(room, id)
            case [*_, room, "relations", root, "m.thread"]:
                latest = (self._event(room, id) for id in self._threads.get((room, root), ()))
                return {"chunk": list(filter(None, latest))[::-1]}
        return None

    def _event(self, room: str, id: str) -> Json | None:
        event: Json | None = json.loads(self._events.get((room, id), "null"))
        return event

    def _edit(self, room: str, id: str, edit: Json) -> None:
        """A server gives a message together with its author's latest edit."""
        if (event := self._event(room, id)) and event["sender"] == edit["sender"]:
            event["unsigned"] = {"m.relations": {"m.replace": edit}}
            self._events.put((room, id), json.dumps(event))


class ReplayApi:
    """The simulator's echoes are never taken: the recording has what the bot really said."""

    def __init__(self, platform: Platform, bot: Participant, clock: Clock) -> None:
        options: dict[str, Any] = {"bot_id": bot.id, "bot_name": bot.username, "clock": clock}
        self._make = partial(platform.simulate, accept_any=True, **options)
        self._simulator = self._make()
        self._homeserver = Homeserver() if platform.name == "matrix" else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulator, name)

    async def call(self, method: str, body: Json) -> Json:
        job = JOB.get(None)
        recorded = job.entry.answer(method, body) if job and job.entry.answer else None
        if self._homeserver:
            recorded = self._homeserver.answer(method)
        return recorded or await self._simulator.call(method, body)

    def hear(self, raw: Any) -> None:
        """Before each event runs."""
        if self._homeserver:
            self._homeserver.hear(raw)

    def forget(self) -> None:
        """Between turns. A simulator keeps all that it is sent, so it is replaced now and then."""
        if len(self._simulator.calls) > MAX_CALLS:
            serial = self._simulator.serial
            self._simulator = self._make()
            self._simulator.serial = serial
