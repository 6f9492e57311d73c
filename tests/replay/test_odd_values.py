"""Whatever one value in a file is, the answer is rows that add up or a RecordingError."""

import json
from contextlib import suppress

import pytest

from channels_demo.replay import RecordingError, csv_writer, open_recording
from tests.replay import test_exports as exports
from tests.replay.recordings import lines, matrix, photo, play, slack, zipped

ODD = (None, "", "x\ud83d", -1, 1e300, [[]], {"a": []})
MEMBER = {"state_key": "@b:x", "content": {"membership": "invite", "is_direct": True}}
THREAD = {"m.relates_to": {"rel_type": "m.thread", "event_id": "$1"}}
ROOM = {"timeline": {"events": [matrix(1, "")]}}
CHAT = exports.chat(
    "personal_chat",
    1,
    exports.wrote(1, 1, [{"type": "mention_name", "text": "b", "user_id": 9}], file="a.pdf"),
    exports.wrote(2, 9, poll={"question": "?", "answers": [{"text": "y"}]}, reply_to_message_id=1),
)
CASES = {
    "slack": ("U9", zipped, exports.WORKSPACE),
    "telegram": (9, lines, {"personal_information": {"user_id": 1}, "chats": {"list": [CHAT]}}),
    "element": ("@b:x", lines, json.loads(exports.element(
        matrix(1, "") | MEMBER | {"type": "m.room.member"}, matrix(2, "hi", **THREAD)
    ))),
    "slack events": ("UBOT", lines, [slack(0, "<@UBOT>")]),
    "telegram events": (9, lines, [photo(1, 0)]),
    "sync": ("@b:x", lines, {"rooms": {"join": {"!r": ROOM}}, "next_batch": "s"}),
}  # fmt: skip


def mutations(value):
    if isinstance(value, dict):
        for key, child in value.items():
            yield from (value | {key: new} for new in (*ODD, *mutations(child)))
    elif isinstance(value, list):
        for n, child in enumerate(value[:2]):
            yield from ([*value[:n], new, *value[n + 1 :]] for new in (*ODD, *mutations(child)))


@pytest.mark.parametrize("case", CASES)
async def test_no_odd_value_crashes_a_replay(case, tmp_path):
    bot, pack, document = CASES[case]
    replayed = 0
    with csv_writer(tmp_path / "rows.csv") as write:
        for changed in mutations(document):
            with suppress(RecordingError):
                recording = open_recording(content := pack(changed))
                recording.notes(recording.cast(bot)), recording.suggest("a")
                rows, summary = await play(content, bot)
                for row in rows:
                    write(row.as_dict())
                    assert str(row) and not row.error, changed
                replayed += bool(repr(summary))
    assert replayed > 20
