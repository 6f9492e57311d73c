"""Bindings, session keys and the record stage."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel import Binding, Conversation, RecordOptions, Route, Routing, Sender
from kernel.keys import join_key
from kernel.routing import TIERS
from tests.kernel.support import Chat, event, facts, make, run_all

LINKS = {"ada": ["chat:ada", "mail:a1"]}


def key(routing, **more):
    return routing.route(facts(**more)).session_key


def test_the_best_tier_wins_and_then_list_order():
    where = Conversation(kind="channel", id="t", parent_id="general", space_id="drizzle")
    message = facts(conversation=where, sender=Sender(id="ada", roles=["lead", "ops"]))
    matches = [
        {"kind": "group", "conversation": "t"},
        {"kind": "channel", "conversation": "general"},
        {"kind": "group"},
        {"roles": ["ops", "sales"]},
        {"space": "drizzle"},
        {"account": "default"},
        {},
    ]
    near_misses = [Binding(agent="no", channel="chat", **matches[0], space="elsewhere")]
    for best, tier in enumerate([*TIERS, "default"]):
        bindings = [
            Binding(agent=agent, channel="chat", **match)
            for match in reversed(matches[best:])
            for agent in ("first", "second")
        ]
        route = Routing(bindings=near_misses + bindings).route(message)
        assert (route.agent_id, route.matched_by) == ("first" if bindings else "main", tier)


def test_a_key_is_readable_keeps_its_case_and_escapes_the_separator():
    assert key(Routing(), room="!Ab:x", thread="17.2") == (
        "agent:main:chat:default:group:!Ab%3Ax:thread:17.2"
    )


PARTS = st.lists(st.text(":%3A25a", max_size=5), min_size=1, max_size=4)


@given(PARTS)
def test_a_key_can_be_read_back_so_no_two_are_alike(parts):
    read = [part.replace("%3A", ":").replace("%25", "%") for part in join_key(*parts).split(":")]
    assert read == parts


def test_no_two_conversations_accounts_or_people_share_a_session():
    ids = ["a", "A", "a:thread:a", "a%3Athread%3Aa", "a:with:A", "thread"]
    routing, owners = Routing(dm_thread_sessions=True, links={"a": ["linked:A"]}), {}
    for channel, account, kind, id, thread, who in product(
        ["linked", "main", "linked:a"], ids, ["direct", "group"], ids, [None, *ids[:3]], ids[:3]
    ):
        where = Conversation(kind=kind, id=id, thread_id=thread)
        place = channel, account, kind, id, thread, who if kind == "direct" else None
        if (channel, kind, who) == ("linked", "direct", "A"):
            place = "the linked person", thread
        found = key(routing, channel=channel, account=account, conversation=where, who=who)
        assert owners.setdefault(found, place) == place


def test_dms_share_a_session_only_when_told_to():
    dms = [
        {"room": "ada"},
        {"room": "a1", "who": "a1", "channel": "mail"},
        {"room": "b", "who": "b"},
    ]
    routings = Routing(), Routing(links=LINKS), Routing(dm_scope="shared")
    assert [len({key(routing, **dm) for dm in dms}) for routing in routings] == [3, 2, 1]


@pytest.mark.parametrize(
    ("settings", "room", "split"),
    [
        ({}, "general", True),
        ({"thread_sessions": False}, "general", False),
        ({}, "ada", False),
        ({"dm_thread_sessions": True}, "ada", True),
    ],
)
def test_thread_sessions_are_an_explicit_setting(settings, room, split):
    routing = Routing(**settings)
    route, outer = routing.route(facts(room=room, thread="t")), key(routing, room=room)
    assert (route.parent_session_key if split else route.session_key) == outer


def test_a_message_that_opens_a_thread_shares_its_session():
    opener = key(Routing(), reply={"to": "general", "message_thread_id": "t"})
    assert opener == key(Routing(), thread="t")


@pytest.mark.parametrize(("owner", "last"), [(None, "bob"), ("chat:ada", "ada"), ("ada", "ada")])
async def test_only_the_owner_moves_a_shared_sessions_last_route(owner, last):
    inbound = make(routing=Routing(dm_scope="shared", owner=owner, links=LINKS))
    events = [event(who, who=who, room=who) for who in ("bob", "ada", "eve")]
    session = (await run_all(inbound, Chat(), *events))[-1].session
    assert (session.turns, session.last_route.reply.to) == (3, last)


async def test_record_options_can_leave_the_session_or_its_route_alone():
    async def session(**options):
        result = await make(record=RecordOptions(**options)).run(Chat(), event("1"))
        assert result.replies
        return result.session

    assert (await session()).last_route.reply.to == "general"
    assert (await session(update_last_route=False)).last_route is None
    assert await session(create_if_missing=False) is None


async def test_an_adapters_own_route_is_used():
    route = Route(route_session_key="r", dispatch_session_key="d", persisted_session_key="p")
    result = await make().run(Chat(), event("1", route=route))
    assert (result.session_key, result.session.key) == ("d", "p")
