"""Native payloads as JSON bytes, the same for every framework. Seeded."""

import json
import random
from typing import NamedTuple

SLACK_BOT, TELEGRAM_BOT, MATRIX_BOT = "U0BOT", 7_000_000_001, "@bot:example.org"
BOT_NAME = "drizzle_bot"
SYNC_SIZE = 20
START = 1_767_258_000
WORDS = (  # noqa: SIM905
    "the radar feed looks late again can we check forecast before launch on friday it is "
    "raining in lisbon, who has the dashboard? café thanks 🌧️ build passed 42 tomorrow"
).split()

# Shares of chatter, mentions and DMs, and what the agent puts around the text.
MIXES = {
    "mixed": ((70, 20, 10), "You said: {}"),
    "all replied": ((0, 67, 33), "You said: {}"),
    "Markdown replies": ((70, 20, 10), "**You said:** {}\n\n- `radar.py`\n- [docs](https://a.org)"),
}


class Said(NamedTuple):
    number: int
    kind: str
    room: int
    user: int
    text: str


def talk(count, shares, conversations=200, seed=0):
    """Nine in ten conversations are rooms; the others are DMs."""
    rng, dms = random.Random(seed), max(conversations // 10, 1)
    for number in range(count):
        kind = rng.choices(("chatter", "mention", "dm"), shares)[0]
        user = rng.randrange(dms if kind == "dm" else 500)
        room = user if kind == "dm" else rng.randrange(conversations - dms)
        yield Said(number, kind, room, user, " ".join(rng.choices(WORDS, k=rng.randint(3, 25))))


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def slack(said):
    number, kind, room, user, text = said
    ts, elements = f"{START + number // 50}.{number % 10**6:06}", [{"type": "text", "text": text}]
    if kind == "mention":
        text = f"<@{SLACK_BOT}> {text}"
        elements.insert(0, {"type": "user", "user_id": SLACK_BOT})
    section = {"type": "rich_text_section", "elements": elements}
    installed = {"enterprise_id": None, "team_id": "T0DRIZZLE", "user_id": SLACK_BOT}
    return {
        "token": "verification-token-00000",
        "team_id": "T0DRIZZLE",
        "context_team_id": "T0DRIZZLE",
        "context_enterprise_id": None,
        "api_app_id": "A0DRIZZLE",
        "event": {
            "type": "message",
            "user": f"U{user:09}",
            "ts": ts,
            "client_msg_id": f"00000000-0000-4000-8000-{number:012}",
            "text": text,
            "team": "T0DRIZZLE",
            "blocks": [{"type": "rich_text", "block_id": "b10ck", "elements": [section]}],
            "channel": f"{'D' if kind == 'dm' else 'C'}{room:09}",
            "event_ts": ts,
            "channel_type": "im" if kind == "dm" else "channel",
        },
        "type": "event_callback",
        "event_id": f"Ev{number:010}",
        "event_time": START + number // 50,
        "authorizations": [installed | {"is_bot": True, "is_enterprise_install": False}],
        "is_ext_shared_channel": False,
        "event_context": "4-" + "e" * 118,
    }


def telegram(said):
    number, kind, room, user, text = said
    person = {"id": 1000 + user, "first_name": f"Person {user}", "username": f"person{user}"}
    chat = {"id": -(10**12) - room, "title": f"Room {room}", "type": "supergroup"}
    message = {
        "message_id": number + 1,
        "from": person | {"is_bot": False, "language_code": "en"},
        "chat": person | {"type": "private"} if kind == "dm" else chat,
        "date": START + number // 50,
        "text": text,
    }
    if kind == "mention":
        message["text"] = f"@{BOT_NAME} {text}"
        message["entities"] = [{"offset": 0, "length": len(BOT_NAME) + 1, "type": "mention"}]
    return {"update_id": number + 1, "message": message}


def matrix_sync(batch):
    rooms = {}
    for number, kind, room, user, text in batch:
        content = {"msgtype": "m.text", "body": text, "m.mentions": {}}
        if kind == "mention":
            content |= {
                "body": f"bot: {text}",
                "format": "org.matrix.custom.html",
                "formatted_body": f'<a href="https://matrix.to/#/{MATRIX_BOT}">bot</a>: {text}',
                "m.mentions": {"user_ids": [MATRIX_BOT]},
            }
        event = {
            "type": "m.room.message",
            "event_id": f"${number:043}",
            "sender": f"@person{user}:example.org",
            "origin_server_ts": START * 1000 + number * 20,
            "content": content,
            "unsigned": {"age": 40, "membership": "join"},
        }
        id = f"!{'dm' if kind == 'dm' else 'room'}{room}:example.org"
        timeline = {"events": [], "limited": False, "prev_batch": "s1"}
        rooms.setdefault(id, {"timeline": timeline})["timeline"]["events"].append(event)
    return {"next_batch": "s2", "rooms": {"join": rooms}}


def matrix_direct(people=500):
    return {f"@person{n}:example.org": [f"!dm{n}:example.org"] for n in range(people)}


def payloads(platform, said):
    """One for each event or, on Matrix, for each sync."""
    if platform == "matrix":
        batches = (said[at : at + SYNC_SIZE] for at in range(0, len(said), SYNC_SIZE))
        return [encode(matrix_sync(batch)) for batch in batches]
    return [encode({"slack": slack, "telegram": telegram}[platform](each)) for each in said]


RESPONSES = {
    "slack": encode(
        {
            "ok": True,
            "channel": "C000000001",
            "ts": f"{START}.999999",
            "message": {"type": "message", "user": SLACK_BOT, "bot_id": "B0BOT", "text": "..."},
        }
    ),
    "telegram": encode(
        {
            "ok": True,
            "result": {
                "message_id": 1,
                "from": {"id": TELEGRAM_BOT, "is_bot": True, "first_name": "Drizzle"},
                "chat": {"id": -(10**12), "title": "Room 0", "type": "supergroup"},
                "date": START,
                "text": "...",
            },
        }
    ),
    "matrix": encode({"event_id": "$" + "0" * 43}),
}


class Wire:
    """Stands in for the socket: takes a call's JSON, and gives the canned response's."""

    def __init__(self, platform):
        self.response, self.replies = RESPONSES[platform], 0

    def exchange(self, request):
        self.replies += "You said" in request
        return self.response
