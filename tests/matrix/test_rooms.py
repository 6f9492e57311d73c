import json
from copy import deepcopy

import pytest

from channels_demo.matrix import adapter, features, rooms, sync_events
from channels_demo.matrix.rooms import MatrixState
from channels_demo.rig import Rig
from kernel import Policy
from tests.matrix.events import ADA, BOB, BOT, EVE, ROOM, TO_BOT, event, member, message, outcome

DIRECT = {"is_direct": True}


@pytest.fixture
def rig():
    return Rig("matrix")


def sync(*timeline, section="join"):
    events = [{k: v for k, v in each.items() if k != "room_id"} for each in timeline]
    key = "invite_state" if section == "invite" else "timeline"
    return {"next_batch": "s1", "rooms": {section: {ROOM: {key: {"events": events}}}}}


async def reasons(rig, response):
    """What became of a sync's messages, by body."""
    events = sync_events(response)
    results = [(each["content"].get("body"), await rig.feed(each)) for each in events]
    return {body: result.admission.reason for body, result in results if body}


async def kind(rig):
    return (await rig.feed(message("hi", ts=9000))).facts.conversation.kind


async def test_two_members_do_not_make_a_direct_room(rig):
    await rig.feed(member(BOT, "invite", sender=ADA), member(BOT, "join"), member(ADA, "join"))
    assert await kind(rig) == "group"


async def test_account_data_makes_and_unmakes_a_direct_room(rig):
    await rig.feed({"type": "m.direct", "content": {ADA: [ROOM, 5], BOB: "junk"}})
    assert await kind(rig) == "direct"
    await rig.feed({"type": "m.direct", "content": {}})
    assert await kind(rig) == "group"


async def test_a_member_cannot_declare_a_room_direct(rig):
    await rig.feed(
        event("m.direct", {EVE: [ROOM]}, sender=EVE),
        member(BOB, "invite", sender=EVE, content=DIRECT),
        member(BOT, "invite", sender=EVE, content=DIRECT, state_key=None),
        member(EVE, "join", content=DIRECT),
    )
    assert await kind(rig) == "group"


async def test_a_join_remembers_the_direct_invite_that_it_replaced(rig):
    unsigned = {"prev_content": {"membership": "invite"} | DIRECT, "prev_sender": ADA}
    await rig.feed(member(BOT, "join", unsigned=unsigned))
    assert rig.adapter.state.partner(ROOM) == ADA


async def test_old_commands_do_not_run_again_after_a_new_invite(rig):
    response = sync(
        member(BOT, "join", ts=1),
        message("leave", TO_BOT, ts=2),
        member(BOT, "leave", was="join", ts=3),
        member(BOT, "invite", was="leave", sender=ADA, ts=4),
        message("early", TO_BOT, ts=5),
        member(BOT, "join", was="invite", ts=6),
        message("now", TO_BOT, ts=7),
    )
    expected = {"leave": "backlog", "early": "backlog", "now": "mentioned"}
    assert await reasons(rig, response) == expected


@pytest.mark.parametrize("whole_timeline", [True, False])
async def test_a_direct_message_sent_before_the_bot_accepts_is_answered(rig, whole_timeline):
    invite = member(BOT, "invite", sender=ADA, content=DIRECT, ts=2)
    await reasons(rig, sync(invite, section="invite"))
    earlier = [message("old", ts=1), invite] if whole_timeline else []
    hello = message("hello", ts=3, unsigned={"membership": "invite"})
    found = await reasons(rig, sync(*earlier, hello, member(BOT, "join", was="invite", ts=4)))
    assert found == {"hello": "direct_message"} | ({"old": "backlog"} if whole_timeline else {})


@pytest.mark.parametrize("was", ["join", None])
async def test_a_new_display_name_is_no_join(rig, was):
    rename = member(BOT, "join", was=was, content={"displayname": "New"}, ts=3)
    response = sync(member(BOT, "join", ts=1), message("hi", TO_BOT, ts=2), rename)
    assert await reasons(rig, response) == {"hi": "mentioned"}


async def test_the_servers_word_that_the_bot_was_outside_is_enough(rig):
    result = await rig.feed(message("hi", TO_BOT, unsigned={"membership": "leave"}))
    assert outcome(result) == ("drop", "backlog")


async def test_an_old_join_seen_again_does_not_reopen_the_past(rig):
    await rig.feed(member(BOT, "join", was="leave", ts=5), member(BOT, "join", was="leave", ts=1))
    assert outcome(await rig.feed(message("hi", TO_BOT, ts=2))) == ("drop", "backlog")


async def test_a_syncs_order_decides_backlog_whatever_the_clocks_say(rig):
    fast, slow = message("fast", TO_BOT, ts=9000), message("slow", TO_BOT, ts=1)
    found = await reasons(rig, sync(fast, member(BOT, "join", ts=5000), slow))
    assert found == {"fast": "backlog", "slow": "mentioned"}
    assert await reasons(rig, sync(message("next", TO_BOT, ts=2))) == {"next": "mentioned"}


async def test_an_invite_from_a_fast_clock_does_not_hide_the_join(rig):
    invite, join = member(BOT, "invite", sender=ADA, ts=9000), member(BOT, "join", ts=5000)
    found = await reasons(rig, sync(invite, message("early", TO_BOT), join, message("now", TO_BOT)))
    assert found == {"early": "backlog", "now": "mentioned"}


async def test_a_sync_repeated_from_an_old_token_keeps_its_backlog(rig):
    old, join = message("old", TO_BOT), member(BOT, "join")
    await reasons(rig, sync(join))
    found = await reasons(rig, sync(old, join, message("new", TO_BOT)))
    assert found == {"old": "backlog", "new": "mentioned"}


async def test_a_room_that_the_bot_has_left_gets_no_answer(rig):
    left = sync(message("hi", TO_BOT, ts=1), member(BOT, "leave", ts=2), section="leave")
    assert await reasons(rig, left) == {"hi": "backlog"}


async def test_the_state_survives_a_restart_as_json(rig):
    await rig.feed(member(BOT, "invite", sender=ADA, content=DIRECT), member(BOT, "join", ts=2000))
    restarted = Rig("matrix")
    restarted.adapter.state = MatrixState.model_validate_json(rig.adapter.state.model_dump_json())
    assert outcome(await restarted.feed(message("old", ts=1))) == ("drop", "backlog")
    found = await reasons(restarted, sync(message("downtime", ts=3000)))
    assert found == {"downtime": "direct_message"}


async def test_what_is_remembered_is_bounded_and_keeps_joined_rooms(monkeypatch):
    for module, name in {
        rooms: "MAX_ROOMS",
        adapter: "MAX_NAMES",
        features: "MAX_MESSAGES",
    }.items():
        monkeypatch.setattr(module, name, 5)
    rig = Rig("matrix")
    await rig.feed(member(BOT, "join"))
    for number in range(20):
        await rig.feed(member(BOT, "invite", room_id=f"!{number}"), message("hi"))
    state, names = rig.adapter.state, rig.adapter.display_names
    assert len(state.rooms) == len(names) == len(rig.adapter.messages.origins) == 5
    assert ROOM in state.rooms


def test_a_sync_is_flattened_in_the_order_that_the_adapter_needs():
    def section(*types):
        return {"events": [{"type": type, "state_key": ""} for type in types]}

    joined = {"timeline": section("said", "m.room.member"), "state": section("state")}
    response = {
        "rooms": {"join": {"!a": joined}, "invite": {"!b": {"invite_state": section("invite")}}},
        "account_data": section("m.direct"),
    }
    before = deepcopy(response)
    events = sync_events(response)
    assert [(each["type"], each.get("room_id")) for each in events] == [
        ("m.direct", None),
        ("invite", "!b"),
        ("state", "!a"),
        ("m.room.member", "!a"),
        ("said", "!a"),
    ]
    assert response == before
    assert sync_events(json.dumps(response).encode()) == events


def test_an_invite_cannot_smuggle_in_messages_or_account_data():
    forged = sync(message("/reset"), {"type": "m.direct", "content": {}}, section="invite")
    assert sync_events(forged) == []


@pytest.mark.parametrize(
    ("response", "words"),
    [(b" " * (32 * 2**20 + 1), "32 MiB"), (b'{"rooms": {', "JSON"), ({"rooms": []}, "rooms")],
    ids=["huge", "truncated", "misshapen"],
)
def test_a_bad_sync_is_refused_with_its_cause(response, words):
    with pytest.raises(ValueError, match=words):
        sync_events(response)


def test_an_odd_part_of_a_sync_costs_no_other_event():
    room = {"state": 5, "timeline": {"events": [None, {"type": "said"}]}}
    assert [each["type"] for each in sync_events({"rooms": {"join": {"!a": room}}})] == ["said"]


# Upgrades

ONLY_HERE = Policy(conversations={ROOM: {"groups": "open"}})


async def test_an_upgraded_room_keeps_its_policy_and_session_across_a_restart(rig):
    rig.policy = ONLY_HERE
    first = await rig.say("ada", "@bot hi")
    for _ in range(2):
        await rig.feed(*rig.sim.upgrade())
        stored = rig.adapter.state.model_dump_json()
        rig.adapter.state = MatrixState.model_validate_json(stored)
        result = await rig.say("ada", "@bot still here?")
        assert result.session_key == first.session_key
        assert rig.answers(result)[0].room is rig.sim.room("general")


async def test_a_policy_for_the_middle_room_holds_after_later_upgrades(rig):
    await rig.feed(*rig.sim.upgrade())
    rig.policy = Policy(conversations={rig.sim.room("general").id: {"groups": "open"}})
    first = await rig.say("ada", "@bot hi")
    for _ in range(3):
        await rig.feed(*rig.sim.upgrade())
        result = await rig.say("ada", "@bot still here?")
        assert result.replies and result.session_key == first.session_key


@pytest.mark.parametrize("how", ["no tombstone", "no predecessor", "elsewhere", "only a preview"])
async def test_an_upgrade_needs_the_word_of_both_rooms(rig, how):
    rig.policy = ONLY_HERE
    tombstone, create, join = rig.sim.upgrade()
    events = {
        "no tombstone": [create],
        "no predecessor": [tombstone],
        "elsewhere": [tombstone | {"content": {"replacement_room": "!other"}}, create],
        "only a preview": [tombstone, create | {"event_id": ""}],
    }
    await rig.feed(*events[how], join)
    assert outcome(await rig.say("ada", "@bot hi")) == ("drop", "sender_not_allowed")


async def test_an_upgraded_dm_is_still_a_dm(rig):
    await rig.say("ada", "hi", room="dm")
    await rig.feed(*rig.sim.upgrade("dm-ada"))
    assert outcome(await rig.say("ada", "again", room="dm")) == ("dispatch", "direct_message")


async def test_what_is_said_before_the_bot_has_followed_is_no_backlog_until_it_leaves(rig):
    tombstone, create, join = rig.sim.upgrade()
    here = {"room_id": create["room_id"]}
    early = {"unsigned": {"membership": "leave"}} | here
    await rig.feed(tombstone, create, join)
    assert (await rig.feed(message("hi", TO_BOT, **early))).replies
    later = {"ts": join["origin_server_ts"] + 1} | here
    await rig.feed(member(BOT, "leave", **later), member(BOT, "join", was="leave", **later))
    assert outcome(await rig.feed(message("hi", TO_BOT, **early))) == ("drop", "backlog")
