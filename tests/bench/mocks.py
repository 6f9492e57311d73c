"""Slack, Telegram and Matrix on loopback, as far as an echo bot needs them.

They share no code with the kit, and treat every bot alike: each gets Slack's `app_mention` twins,
and the echoes of its own posts on Slack and Matrix.
"""

import asyncio
import json
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import NamedTuple

from aiohttp import web

from tests.bench import workload
from tests.bench.workload import BOT_NAME, MATRIX_BOT, SLACK_BOT, START, TELEGRAM_BOT, encode

PATIENCE = 60  # Seconds. Only a bot that has failed takes this long.


class Reply(NamedTuple):
    room: str
    text: str
    arrived: float


class Mock:
    """Use it with `async with`. It holds the answer to each post for `lag` seconds."""

    def __init__(self):
        self.lag = 0
        self.listening = False
        self.replies = []
        self._ids = count(1)
        self._changed = asyncio.Event()

    async def __aenter__(self):
        server = web.Server(self.handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *error):
        await self._runner.cleanup()

    async def until(self, condition, seconds=PATIENCE):
        async with asyncio.timeout(seconds):
            while not condition():
                await self._changed.wait()

    def notify(self):
        self._changed.set()
        self._changed = asyncio.Event()

    def open_dms(self, people):
        """Only Matrix has to be told which rooms are direct."""

    async def hold_poll(self, seconds):
        if seconds:
            self.listening = True
        self.notify()
        if seconds and not self.unacknowledged:
            with suppress(TimeoutError):
                await self.until(lambda: self.unacknowledged, seconds)

    async def take_reply(self, room, text):
        self.replies.append(Reply(str(room), text, monotonic()))
        if self.lag:
            await asyncio.sleep(self.lag)


async def _body(request):
    if request.content_type == "application/json" and request.can_read_body:
        return await request.json()
    return {**request.query, **await request.post()}


def _json(value):
    return web.Response(body=encode(value), content_type="application/json")


class Slack(Mock):
    def __init__(self):
        super().__init__()
        self.unacknowledged = set()

    def room_of(self, said):
        return workload.slack(said)["event"]["channel"]

    async def say(self, burst):
        payloads = []
        for said in burst:
            payloads.append(workload.slack(said))
            if said.kind == "mention":
                twin = workload.slack(said)
                twin["event_id"] += "M"
                twin["event"]["type"] = "app_mention"
                del twin["event"]["channel_type"]
                payloads.append(twin)
        await self._send(payloads)

    async def _send(self, payloads):
        frames = []
        for payload in payloads:
            id = f"envelope-{next(self._ids)}"
            self.unacknowledged.add(id)
            frames.append(json.dumps({"type": "events_api", "envelope_id": id, "payload": payload}))
        for frame in frames:
            await self._socket.send_str(frame)

    async def handle(self, request):
        method = request.path.rpartition("/")[2]
        if method == "link":
            return await self._link(request)
        body = await _body(request)
        answer = {}
        if method == "auth.test":
            answer = {"user_id": SLACK_BOT, "user": BOT_NAME, "bot_id": "B0BOT"}
            answer["team_id"] = "T0DRIZZLE"
        elif method == "apps.connections.open":
            answer = {"url": f"ws://{request.host}/link"}
        elif method == "users.info":
            answer = {"user": {"id": body["user"], "name": body["user"].lower(), "is_bot": False}}
        elif method == "chat.postMessage":
            answer = await self._post(body)
        return _json({"ok": True, **answer})

    async def _link(self, request):
        self._socket = socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.listening = True
        self.notify()
        async for message in socket:
            self.unacknowledged.discard(message.json()["envelope_id"])
            if not self.unacknowledged:
                self.notify()
        return socket

    async def _post(self, body):
        await self.take_reply(body["channel"], body["text"])
        number = next(self._ids)
        ts = f"{START + 10**6}.{number:06}"
        kind = "dm" if body["channel"].startswith("D") else "chatter"
        echo = workload.slack(workload.Said(10**9 + number, kind, 0, 0, body["text"]))
        message = echo["event"]
        message.update(user=SLACK_BOT, bot_id="B0BOT", channel=body["channel"], ts=ts, event_ts=ts)
        if body.get("thread_ts"):
            message["thread_ts"] = body["thread_ts"]
        await self._send([echo])
        return {"channel": body["channel"], "ts": ts, "message": message}


class Telegram(Mock):
    def __init__(self):
        super().__init__()
        self.unacknowledged = []

    def room_of(self, said):
        return str(workload.telegram(said)["message"]["chat"]["id"])

    async def say(self, burst):
        self.unacknowledged += map(workload.telegram, burst)
        self.notify()

    async def handle(self, request):
        method = request.path.rpartition("/")[2]
        body = await _body(request)
        me = {"id": TELEGRAM_BOT, "is_bot": True, "first_name": "Drizzle", "username": BOT_NAME}
        result = True
        if method == "getMe":
            result = me
        elif method == "getUpdates":
            offset = int(body.get("offset", 0))
            self.unacknowledged = [u for u in self.unacknowledged if u["update_id"] >= offset]
            await self.hold_poll(float(body.get("timeout", 0)))
            result = self.unacknowledged[:100]
        elif method == "sendMessage":
            await self.take_reply(body["chat_id"], body["text"])
            self.notify()
            id = int(body["chat_id"])
            chat = {"id": id, "type": "private" if id > 0 else "supergroup"}
            result = {"message_id": 10**9 + next(self._ids), "date": START, "text": body["text"]}
            result |= {"from": me, "chat": chat}
        return _json({"ok": True, "result": result})


class Matrix(Mock):
    """A sync token is the number of events so far."""

    def __init__(self):
        super().__init__()
        self.unacknowledged = []  # Each is a room and an event, or None for a new m.direct.
        self._acknowledged = 0
        self._direct = workload.matrix_direct(workload.DMS)

    def room_of(self, said):
        return workload.matrix(said)[0]

    def open_dms(self, people):
        self._direct = workload.matrix_direct(people)
        self.unacknowledged.append(None)
        self.notify()

    async def say(self, burst):
        self.unacknowledged += map(workload.matrix, burst)
        self.notify()

    async def handle(self, request):
        match request.path.split("/")[4:]:
            case ["sync"]:
                return _json(await self._sync(request.query))
            case ["account", "whoami"]:
                return _json({"user_id": MATRIX_BOT, "device_id": "BENCH"})
            case ["user", _, "account_data", "m.direct"]:
                return _json(self._direct)
            case ["rooms", _, "state", "m.room.encryption", *_]:
                return web.json_response({"errcode": "M_NOT_FOUND"}, status=404)
            case ["keys", "upload"]:
                return _json({"one_time_key_counts": {"signed_curve25519": 50}})
            case ["rooms", room, "send", "m.room.message", transaction]:
                return _json(await self._post(room, await request.json(), transaction))
        return _json({})

    async def _sync(self, query):
        news = [None]
        token = self._acknowledged
        if "since" in query:
            del self.unacknowledged[: int(query["since"]) - self._acknowledged]
            self._acknowledged = int(query["since"])
            await self.hold_poll(int(query.get("timeout", 0)) / 1000)
            news = self.unacknowledged
            token = self._acknowledged + len(news)
        response = workload.matrix_sync(filter(None, news), str(token))
        if None in news:
            response["account_data"] = {"events": [{"type": "m.direct", "content": self._direct}]}
        return response

    async def _post(self, room, content, transaction):
        if "m.new_content" not in content:
            await self.take_reply(room, content["body"])
        id = f"$sent{next(self._ids):039}"
        echo = {"type": "m.room.message", "event_id": id, "sender": MATRIX_BOT, "content": content}
        echo |= {"origin_server_ts": START * 1000, "unsigned": {"transaction_id": transaction}}
        self.unacknowledged.append((room, echo))
        self.notify()
        return {"event_id": id}


MOCKS = {"slack": Slack, "telegram": Telegram, "matrix": Matrix}
