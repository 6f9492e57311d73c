"""What people say, and its native payloads: the same for every framework. Seeded."""

import json
import random
from typing import NamedTuple

SLACK_BOT = "U0BOT"
TELEGRAM_BOT = 7_000_000_001
MATRIX_BOT = "@bot:example.org"
BOT_NAME = "drizzle_bot"
TOKENS = {
    "SLACK_BOT_TOKEN": "xoxb-for-the-benchmark",
    "SLACK_APP_TOKEN": "xapp-for-the-benchmark",
    "TELEGRAM_BOT_TOKEN": f"{TELEGRAM_BOT}:for-the-benchmark",
    "MATRIX_ACCESS_TOKEN": "for-the-benchmark",
}
PEOPLE = 500
ROOMS = 180
DMS = 20
THINKING_SECONDS = 0.05  # Before each sentence of a streamed answer.
START = 1_767_258_000
WORDS = (  # noqa: SIM905
    "the radar feed looks late again can we check forecast before launch on friday it is "
    "raining in lisbon, who has the dashboard? café thanks 🌧️ build passed 42 tomorrow"
).split()

MIXED = (70, 20, 10)  # The shares of chatter, mentions and DMs.


class Said(NamedTuple):
    number: int
    kind: str
    room: int
    user: int
    text: str


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(3, 25)))


def talk(count, shares, rooms=ROOMS, seed=0):
    rng = random.Random(seed)
    for number in range(count):
        kind = rng.choices(("chatter", "mention", "dm"), shares)[0]
        user = rng.randrange(DMS if kind == "dm" else PEOPLE)
        room = user if kind == "dm" else rng.randrange(rooms)
        yield Said(number, kind, room, user, sentence(rng))


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def slack(said):
    number, kind, room, user, text = said
    ts = f"{START + number // 50}.{number % 10**6:06}"
    elements = [{"type": "text", "text": text}]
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


def matrix(said):
    """The room's id, and the event."""
    number, kind, room, user, text = said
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
    return f"!{'dm' if kind == 'dm' else 'room'}{room}:example.org", event


def matrix_sync(events, token="s2"):
    rooms = {}
    for id, event in events:
        timeline = {"events": [], "limited": False, "prev_batch": "s1"}
        rooms.setdefault(id, {"timeline": timeline})["timeline"]["events"].append(event)
    return {"next_batch": token, "rooms": {"join": rooms}}


def matrix_direct(people):
    return {f"@person{n}:example.org": [f"!dm{n}:example.org"] for n in range(people)}
