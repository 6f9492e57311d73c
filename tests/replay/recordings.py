"""Small recordings in each platform's own shape."""

import io
import json
import zipfile

from channels_demo.replay import open_recording, replay

T0 = 1_767_258_000


def slack(second, text, user="U1", channel="C1", **more):
    event = {"type": "message", "channel": channel, "user": user, "text": text}
    event["ts"] = f"{T0 + second:.6f}"
    return {"type": "event_callback", "team_id": "T1", "event": event | more}


def telegram(id, second, chat=7, **content):
    message = {"message_id": id, "date": T0 + second, "chat": {"id": chat, "type": "private"}}
    message["from"] = {"id": chat, "is_bot": False, "first_name": "Ada"}
    return {"update_id": id, "message": message | content}


def photo(id, second, album="a", **more):
    return telegram(id, second, photo=[{"file_id": f"f{id}"}], media_group_id=album, **more)


def matrix(number, text, sender="@ada:x", **content):
    return {
        "type": "m.room.message",
        "event_id": f"${number}",
        "sender": sender,
        "origin_server_ts": (T0 + number) * 1000,
        "content": {"msgtype": "m.text", "body": text, **content},
    }


def lines(*events):
    return "".join((e if isinstance(e, str) else json.dumps(e)) + "\n" for e in events).encode()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return buffer.getvalue()


def upload(name, content):
    return {"name": name, "content": memoryview(content)}


async def play(source, bot, **options):
    """The rows and the summary, which must account for every message."""
    recording = open_recording(source)
    playing = replay(recording, bot, **options)
    rows = await playing
    assert len(rows) + playing.summary.skipped.total() == recording.total
    return rows, playing.summary


def reasons(rows):
    return [row.reason for row in rows]
