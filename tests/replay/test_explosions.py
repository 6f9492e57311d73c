"""A small file cannot fill the memory."""

import io
import json
import struct
import tracemalloc
import zipfile

import pytest

from channels_demo.replay import RecordingError, files, generate_workspace, open_recording
from tests.replay.recordings import lines, slack, zipped

LISTS = {"users.json": [{"id": "U1"}], "channels.json": [{"id": "C1", "name": "general"}]}


def empties(count):
    return b"[" + b"{}," * count + b"{}]"


MANY = 2_000_000  # Parsed, these take 150 MB.
DENSE = {
    "slack day": lambda: zipped(LISTS | {"general/2026-01-05.json": empties(MANY)}),
    "slack users": lambda: zipped(LISTS | {"users.json": empties(MANY)}),
    "many small days": lambda: zipped(
        LISTS | {f"room{n}/2026-01-05.json": empties(MANY // 100) for n in range(100)}
    ),
    "telegram": lambda: b'{"type": "private_group", "id": 1, "messages": %s}' % empties(MANY),
    "element": lambda: zipped(
        {"export.json": b'{"room_name": "a", "messages": %s}' % empties(MANY)}
    ),
    "array": lambda: empties(MANY),
    "one long line": lambda: lines(slack(0, "hi")) + empties(MANY),
    "many lines": lambda: zipped({"a.jsonl": (empties(MANY // 100) + b"\n") * 100}),
    "padded": lambda: zipped({"a.json": b"[" + b"{},      " * 3 * (MANY // 5) + b"{}]"}),
}


@pytest.mark.parametrize("kind", DENSE)
def test_json_that_would_explode_is_refused_before_it_is_parsed(kind):
    source = DENSE[kind]()
    tracemalloc.start()
    try:
        with pytest.raises(RecordingError, match="more JSON values than the limit of 1,000,000"):
            open_recording(source)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50 * 2**20


def test_a_zip_that_unpacks_out_of_all_proportion_is_refused():
    with pytest.raises(RecordingError, match="32 MiB plus 100 times its size"):
        open_recording(zipped({"a.log": b"x" * 40 * 2**20}))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_compression_that_cannot_be_unpacked_in_steps_is_refused(method):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("a.json", json.dumps(slack(0, "hi")))
    with pytest.raises(RecordingError, match="unusual compression"):
        open_recording(buffer.getvalue())


def test_a_zip_cannot_raise_its_limits_by_overstating_its_packed_size():
    data = bytearray(zipped({"a.json": slack(0, "hi")}))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 20, 2**30)
    with pytest.raises(RecordingError, match="damaged"):
        open_recording(data)


def test_a_zip_with_an_endless_name_is_refused():
    with pytest.raises(RecordingError, match="1,024 characters"):
        open_recording(zipped({"a" * 2000 + ".json": slack(0, "hi")}))


def test_running_out_of_memory_names_the_file_and_what_to_do(monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr(json.JSONDecoder, "raw_decode", fail)
    with pytest.raises(RecordingError, match=r"upload: too large .* shorter period"):
        open_recording(b"[{}]")


def test_an_ordinary_export_needs_none_of_the_free_allowance_so_any_length_passes(monkeypatch):
    monkeypatch.setattr(files, "FREE_VALUES", 0)
    monkeypatch.setattr(files, "FREE_BYTES", 0)
    assert open_recording(generate_workspace(2000)).total == 2000
    events = [slack(second, "ok") for second in range(2000)]
    assert open_recording(json.dumps(events, separators=(",", ":")).encode()).total == 2000
    assert open_recording(zipped({"a.jsonl": lines(*events)})).total == 2000
