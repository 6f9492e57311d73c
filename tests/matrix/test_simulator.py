import pytest

from channels_demo.matrix import MatrixSimulator
from channels_demo.matrix.wire import segment
from channels_demo.toolkit.simulator import UnsupportedError
from tests.matrix.events import BOB, BOT, ROOM, html

HI = {"msgtype": "m.text", "body": "hi"}


@pytest.fixture
def sim():
    return MatrixSimulator()


async def send(sim, content, transaction="t", room=ROOM):
    path = f"/_matrix/client/v3/rooms/{segment(room)}/send/m.room.message/{transaction}"
    return await sim.call(f"PUT {path}", content)


def related(kind, post):
    return HI | {"m.relates_to": {"rel_type": kind, "event_id": post.id}}


def test_only_a_direct_rooms_first_message_comes_with_an_invite_and_a_join(sim):
    invite, join, _ = sim.say("ada", "one", room="dm").events
    assert (invite["state_key"], invite["content"]["is_direct"]) == (BOT, True)
    assert (join["sender"], join["content"]["membership"]) == (BOT, "join")
    assert len(sim.say("ada", "two", room="dm").events) == 1


def test_a_reply_carries_a_fallback_and_lists_the_quoted_author(sim):
    [event] = sim.say("ada", "yes", reply_to=sim.say("bob", "a\nb")).events
    assert event["content"]["body"] == f"> <{BOB}> a\n> b\n\nyes"
    assert event["content"]["m.mentions"] == {"user_ids": [BOB]}


def test_a_thread_message_falls_back_to_the_latest_one(sim):
    first, second = (sim.say("ada", text, thread="launch") for text in "ab")
    assert second.events[0]["content"]["m.relates_to"]["m.in_reply_to"] == {"event_id": first.id}


def test_a_message_holds_one_file(sim):
    with pytest.raises(UnsupportedError, match="one file"):
        sim.say("ada", attach=["a.png", "b.png"])


async def test_a_transaction_id_is_idempotent_within_its_room(sim):
    assert await send(sim, HI) == await send(sim, HI | {"body": "other"})
    await send(sim, HI, room=sim.room("random").id)
    assert [post.text for post in sim.sent] == ["hi", "hi"]


async def test_what_a_homeserver_refuses_is_refused(sim):
    threaded = sim.say("ada", "x", thread="launch")
    responses = [
        await send(sim, HI, room="!nowhere:example.org"),
        await send(sim, HI | {"body": "雨" * 22_000}),
        await send(sim, {"body": "hi"}),
        await send(sim, HI | {"body": "\ud83d"}),
        await send(sim, related("m.thread", threaded)),
        await send(sim, related("m.replace", threaded), room=sim.room("random").id),
        await send(sim, HI, transaction=""),
        await sim.call(f"PUT /_matrix/client/v3/rooms/{ROOM}/typing/{BOB}", {"typing": True}),
        await sim.call(f"GET /_matrix/client/v3/rooms/{ROOM}/event/$gone", {}),
        await sim.call("POST /_matrix/media/v3/upload", {}),
        await sim.call("chat.postMessage", HI),
    ]
    assert [each["errcode"].removeprefix("M_") for each in responses] == [
        *("FORBIDDEN", "TOO_LARGE", "BAD_JSON", "NOT_JSON", "UNKNOWN", "UNKNOWN"),
        *("UNRECOGNIZED", "FORBIDDEN", "NOT_FOUND", "BAD_JSON", "UNRECOGNIZED"),
    ]
    assert not sim.sent


async def test_an_edit_of_somebody_elses_message_is_taken_and_not_shown(sim):
    post = sim.say("ada", "mine")
    assert "event_id" in await send(sim, related("m.replace", post) | {"m.new_content": HI})
    assert post.text == "mine"


@pytest.mark.parametrize(
    ("content", "pings"),
    [
        ({"body": "hey @room"}, True),
        ({"body": "hey @room", "m.mentions": {}}, False),
        ({"m.mentions": {"room": True}}, True),
    ],
)
async def test_the_room_is_notified_by_m_mentions_or_else_by_the_old_rule(sim, content, pings):
    await send(sim, HI | content)
    assert sim.sent[0].pings_room is pings


async def test_readers_see_the_html_when_there_is_some(sim):
    await send(sim, HI | html("<b>1</b> &lt; 2<br>x<pre><code>y</code></pre>z"))
    assert sim.sent[0].text == "1 < 2\nx\ny\nz"


async def test_a_replay_may_name_any_room_and_thread():
    sim = MatrixSimulator(accept_any=True)
    content = HI | {"m.relates_to": {"rel_type": "m.thread", "event_id": "$root"}}
    await send(sim, content, room="!new:elsewhere.org")
    assert (sim.sent[0].room.id, sim.sent[0].thread.id) == ("!new:elsewhere.org", "$root")
