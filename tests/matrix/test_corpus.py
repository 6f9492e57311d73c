"""Public payloads, so that the adapter and the simulator cannot agree on a mistake."""

import json

import pytest

from channels_demo.matrix import sync_events
from channels_demo.matrix.wire import check
from channels_demo.rig import Rig
from kernel import Media, Payload, RateLimitedError
from tests.matrix.events import event, outcome, rig_with, sends

NOT_EVENTS = ("sync", "context", "room_messages", "limit_exceeded_error")
MESSAGE = ("drop", "missing_mention")


@pytest.fixture
def corpus(shared):
    folder = shared / "corpus" / "matrix"
    return {
        f"{path.parent.name.removeprefix('spec-')}/{path.stem}": json.loads(path.read_bytes())
        for path in folder.glob("*/*.json")
    }


def complete(fragment):
    """A whole event from one that has no room, or from only a content or a part of one."""
    if not {"content", "unsigned"} & set(fragment):
        fragment = {"content": {"body": "x"} | fragment}
    if fragment.get("type") == "m.direct":
        return fragment
    return event("m.room.message", {"msgtype": "m.text", "body": "x"}) | fragment


def expected(name):
    """The outcome, judged from the file's name alone."""
    if "encrypted__" in name or "megolm" in name:
        return "drop", "encrypted"
    for reason, words in {
        "notice": ["notice"],
        "unknown": ["unknown", "verification", "replacements_3"],
        "reaction": ["reaction"],
        "edit": [f"replacements_{number}" for number in (1, 2, 5, 8, 9)],
    }.items():
        if any(word in name for word in words):
            return "handled", reason
    is_message = any(word in name for word in ("message", "sticker", "d_image", "relations/"))
    return MESSAGE if is_message else ("handled", "lifecycle")


async def test_every_single_event_has_the_right_outcome(corpus):
    names = [n for n in corpus if n.partition("/")[2] not in NOT_EVENTS and "response" not in n]
    found = {name: outcome(await Rig("matrix").feed(complete(corpus[name]))) for name in names}
    assert len(found) > 60
    assert found == {name: expected(name) for name in names}


async def test_every_event_of_a_batch_has_the_right_outcome(corpus):
    context = corpus["nio/context"]
    batches = [
        sync_events(corpus["sync/sync"]),
        sync_events(corpus["nio/sync"]),
        corpus["nio/room_messages"]["chunk"],
        [*context["state"], context["event"], *context["events_after"]],
    ]
    for batch in batches:
        rig = Rig("matrix")
        assert any(each["type"] == "m.room.message" for each in batch)
        for each in batch:
            other = "lifecycle" if "state_key" in each else "unknown"
            wanted = MESSAGE if each["type"] == "m.room.message" else ("handled", other)
            assert outcome(await rig.feed(each)) == wanted


async def test_the_official_examples_give_the_right_facts(corpus):
    async def facts(name, **more):
        rig = rig_with()
        rig.adapter.bot_id, rig.sim.accept_any = "@alice:example.org", True
        await rig.feed(corpus["events/m.direct"])
        return (await rig.feed(complete(corpus[name]) | {"sender": "@x:y"} | more)).facts

    assert (await facts("relations/mentions_1")).message.text == "Hello!"
    assert (await facts("relations/rich_replies_2")).message.mentioned
    assert (await facts("relations/threading_2")).conversation.thread_id == "$alice_hello"
    direct = await facts("nio/message_text", room_id="!abcdefgh:example.com")
    assert direct.conversation.kind == "direct"
    for msgtype in ("image", "audio", "video", "file"):
        found = await facts(f"events/m.room.message__m.{msgtype}")
        assert found.message.raw_body == ""
        assert found.media[0].kind == msgtype.replace("file", "document")
        assert found.media[0].id.startswith("mxc://")


def shape(value, path=""):
    """Every path in a JSON value, with its type."""
    inner = value.items() if isinstance(value, dict) else ()
    return {(path, type(value))}.union(*(shape(each, f"{path}/{key}") for key, each in inner))


def contents(corpus, *names):
    return set().union(*(shape(complete(corpus[name])["content"]) for name in names))


async def test_simulated_events_and_sent_content_use_only_official_fields(corpus, tmp_path):
    (tmp_path / "a.pdf").touch()

    async def agent(context):
        yield "**Rain** is due at noon on Friday, "
        yield " b"
        yield Payload(media=[Media(path=str(tmp_path / "a.pdf"))])

    rig = Rig("matrix", agent=agent)
    first = await rig.say("ada", "@bot hi", room="dm", thread="launch")
    await rig.say("ada", "@bot look", reply_to=first, attach="a.png")
    await rig.say("ada", "this", reply_to=first)
    await rig.edit(first, "@bob hi")
    await rig.react("ada", first)

    official = [name for name in corpus if name.startswith(("events/", "relations/"))]
    fields = contents(corpus, *official, "events/m.room.member")
    fields.add(("/org.matrix.msc1767.automated", bool))  # From MSC3955, so not in the examples.
    # No example shows these two, which the specification's text describes.
    fields |= {("/is_direct", bool)} | {(f"/m.new_content{p}", kind) for p, kind in fields}
    envelope = {"type", "content", "event_id", "room_id", "sender", "origin_server_ts"}
    for each in rig.sim.events.values():
        assert envelope <= set(each) <= set(corpus["events/m.room.member"])
        assert shape(each["content"]) <= fields

    draft, edit, file = (shape(call.body) for call in sends(rig)[:3])
    assert contents(corpus, "relations/threading_4", "events/m.room.message__m.text") <= draft
    assert contents(corpus, "relations/event_replacements_1") <= edit
    assert contents(corpus, "events/m.room.message__m.file") <= file


def test_a_recorded_rate_limit_gives_its_wait(corpus):
    recorded = corpus["nio/limit_exceeded_error"]
    with pytest.raises(RateLimitedError) as caught:
        check(recorded)
    assert caught.value.retry_after == 0.5
    assert shape(recorded) <= shape(Rig("matrix").sim.refusal(0.5))
