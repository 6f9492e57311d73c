"""The people on the real servers. Their clients share no code with the bot's."""

import asyncio
import hmac
import json
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

from aiohttp import ClientSession

from tests.live.support import PATIENCE


class Homeserver:
    SECRET = "for tests"

    def __init__(self, url):
        self.url = url

    async def __aenter__(self):
        self.session = ClientSession(self.url)
        return self

    async def __aexit__(self, *error):
        await self.session.close()

    async def request(self, verb, path, token="", **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with self.session.request(verb, path, headers=headers, **options) as response:
            assert response.ok, await response.text()
            return await (response.json() if "json" in response.content_type else response.read())

    async def register(self, name, admin=False):
        """A new user. One Synapse serves all the tests, so the name gets a suffix."""
        path, name = "/_synapse/admin/v1/register", f"{name}-{token_hex(3)}"
        nonce = (await self.request("GET", path))["nonce"]
        signed = "\0".join([nonce, name, "password", "admin" if admin else "notadmin"])
        mac = hmac.digest(self.SECRET.encode(), signed.encode(), "sha1").hex()
        body = {"nonce": nonce, "username": name, "password": "password", "admin": admin}
        answer = await self.request("POST", path, json=body | {"mac": mac})
        return MatrixUser(self, answer["user_id"], answer["access_token"], answer["device_id"])

    async def throttle(self, user):
        """From now on, Synapse takes one message a second from this user."""
        admin = await self.register("admin", admin=True)
        path = f"/_synapse/admin/v1/users/{user.id}/override_ratelimit"
        await self.request(
            "POST", path, admin.token, json={"messages_per_second": 1, "burst_count": 1}
        )


@dataclass
class MatrixUser:
    server: Homeserver
    id: str
    token: str = field(repr=False)
    device: str | None = None

    async def log_in(self):
        """The same user, on a new device."""
        who = {"type": "m.id.user", "user": self.id}
        body = {"type": "m.login.password", "identifier": who, "password": "password"}
        answer = await self.call("POST", "/login", body)
        return MatrixUser(self.server, self.id, answer["access_token"], answer["device_id"])

    async def call(self, verb, path, body=None, **params):
        path = f"/_matrix/client/v3{path}"
        return await self.server.request(verb, path, self.token, json=body, params=params)

    async def create_room(self, *invited, **options):
        body = {"invite": [user.id for user in invited], **options}
        return (await self.call("POST", "/createRoom", body))["room_id"]

    async def say(self, room, text, mention=None, thread=None, **content):
        content = {"msgtype": "m.text", "body": text, **content}
        content["m.mentions"] = {"user_ids": [mention.id]} if mention else {}
        if thread:
            content["m.relates_to"] = {"rel_type": "m.thread", "event_id": thread}
        path = f"/rooms/{room}/send/m.room.message/{token_hex(8)}"
        return (await self.call("PUT", path, content))["event_id"]

    async def events(self, room, user, type="m.room.message", count=0):
        """That user's events in the room, oldest first, once there are `count` of them."""
        async with asyncio.timeout(PATIENCE):
            found, more = [], {}
            # Synapse answers a first sync from a cache, unless its filter is new.
            only = json.dumps({"room": {"timeline": {"limit": 5000, "not_types": [token_hex(4)]}}})
            while True:
                sync = await self.call("GET", "/sync", filter=only, **more)
                joined = sync.get("rooms", {}).get("join", {}).get(room, {})
                found += joined.get("timeline", {}).get("events", [])
                wanted = [e for e in found if (e["sender"], e["type"]) == (user.id, type)]
                if len(wanted) >= count:
                    return wanted
                more = {"since": sync["next_batch"], "timeout": 5000}

    async def texts(self, room, user, count=0):
        return [event["content"]["body"] for event in await self.events(room, user, count=count)]

    async def membership(self, room, user):
        """What that user made of an invite: "join" or "leave"."""
        return (await self.events(room, user, "m.room.member", 1))[0]["content"]["membership"]


@dataclass
class IrcServer:
    port: int
    tls_port: int
    ca_file: Path
    password: str
    people: list = field(default_factory=list)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        for person in self.people:
            person.writer.close()

    @property
    def table(self):
        where = {"host": "127.0.0.1", "port": self.tls_port, "ca_file": str(self.ca_file)}
        return {"platform": "irc", "nick": "bot", "join": ["#general"], "line_seconds": 0} | where

    async def enter(self, nick):
        """Somebody in #general."""
        self.people.append(
            person := IrcUser(*await asyncio.open_connection("127.0.0.1", self.port))
        )
        person.send(*[f"PASS {self.password}"] * bool(self.password), f"NICK {nick}")
        person.send(f"USER {nick} 0 * :{nick}", "JOIN #general")
        await person.expect(" 366 ")
        return person


@dataclass
class IrcUser:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def send(self, *lines):
        self.writer.write("".join(f"{line}\r\n" for line in lines).encode())

    async def expect(self, part):
        """The next line that holds `part`."""
        async with asyncio.timeout(PATIENCE):
            while part not in (line := (await self.reader.readuntil()).decode()):
                pass
        return line.removesuffix("\r\n")

    async def hear(self):
        """The target and text of the next message."""
        return tuple((await self.expect(" PRIVMSG ")).split(" PRIVMSG ", 1)[1].split(" :", 1))
