import json
import traceback

import pytest

from channels_demo.toolkit.parsing import Maybe, Spare, Wire, at, parsed


class File(Wire):
    id: str
    size: Maybe[int] = None


class Note(Wire):
    text: str
    number: int = 0
    urgent: bool = False
    cover: Maybe[File] = None
    files: tuple[Spare[File], ...] = ()
    by_name: dict[str, Spare[File]] | None = None


@pytest.fixture(params=["dict", "str", "bytes", "bytearray"])
def read(request):
    forms = {
        "dict": lambda value: value,
        "str": json.dumps,
        "bytes": lambda value: json.dumps(value).encode(),
        "bytearray": lambda value: bytearray(json.dumps(value).encode()),
    }
    return lambda **fields: Note.read(forms[request.param](fields))


def test_unknown_fields_are_ignored(read):
    assert read(text="hi", new={"a": [1]}, odd=float("nan")) == Note(text="hi")


def test_a_spare_part_of_the_wrong_shape_counts_as_absent(read):
    files = [{"id": "a"}, 5, {"id": None}, {"id": "b"}]
    note = read(text="hi", cover=[], files=files, by_name={"a": {"id": "a"}, "b": "?"})
    assert note == Note(text="hi", files=(File(id="a"), File(id="b")), by_name={"a": File(id="a")})


def test_only_the_innermost_spare_part_is_lost(read):
    assert read(text="hi", cover={"id": "a", "size": "big"}).cover == File(id="a")


def test_a_field_takes_the_first_of_its_paths_that_exists():
    class Press(Wire):
        user: str = at("user/id", "user", default=...)
        value: str | None = at("m.actions/0/value")

    press = Press.read({"user": {"id": "ada"}, "m.actions": [{"value": "yes"}]})
    assert (press.user, press.value) == ("ada", "yes")
    press = Press.read({"user": "bob", "m.actions": []})
    assert (press.user, press.value) == ("bob", None)
    with pytest.raises(ValueError, match=r"user\.id\n.*required"):
        Press.read({})


def test_numbers_and_truths_may_be_spelt_as_text(read):
    assert read(text="hi", number="7", urgent="yes") == Note(text="hi", number=7, urgent=True)


def test_any_other_fault_names_its_field_and_not_its_value(read):
    secret = "hunter2"
    with pytest.raises(ValueError, match=r"Note\nnumber\n.*valid integer") as caught:
        read(text=secret, number=secret, cover=5)
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_a_repair_leaves_the_callers_payload_alone():
    raw = {"text": "hi", "files": [5, {"id": "a", "size": []}]}
    assert Note.read(raw).files == (File(id="a"),)
    assert raw == {"text": "hi", "files": [5, {"id": "a", "size": []}]}


@pytest.mark.parametrize(
    "raw", [rb'{"text": "a\ud83d"}', '{"text": "a\ud83d"}'], ids=["escaped", "bare"]
)
def test_half_a_surrogate_pair_is_mended(raw):
    assert Note.read(raw).text == parsed(raw)["text"] == "a\N{REPLACEMENT CHARACTER}"


@pytest.mark.parametrize(
    "raw",
    [b'{"text": "hunter2', b'{"text": "hunter2\xff"}', b'{"hunter2": ' + b"[" * 100_000, b""],
    ids=["cut short", "not UTF-8", "too deep", "empty"],
)
@pytest.mark.parametrize("reader", [Note.read, parsed])
def test_what_is_no_json_is_refused_without_being_repeated(raw, reader):
    with pytest.raises(ValueError, match="JSON") as caught:
        reader(raw)
    assert "hunter2" not in repr(caught.value)
