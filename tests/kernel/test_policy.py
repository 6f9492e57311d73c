"""The gates, pairing, the loop guard, and settings files."""

import asyncio
import copy

import pytest

from channels_demo.toolkit.clock import SimClock, settle
from kernel import (
    Access,
    ConfigError,
    GroupAccess,
    Media,
    Message,
    NotDispatchedError,
    Policy,
    Preflight,
    Routing,
    Sender,
)
from kernel.extras import pairing
from tests.kernel.support import OPEN, Chat, Held, SlowStore, event, make, raising, reasons, run_all

DM = {"room": "ada"}
ADA = {"allow_from": ["ada"]}


def says(text="hi", **more):
    return {"message": Message(raw_body=text, **more)}


REPLY = says(implicit_mentions=["reply_to_bot"])
OWN_RULES = {"access": Access(group=GroupAccess(sender_allowed=True))}


@pytest.mark.parametrize(
    ("policy", "message", "reason"),
    [
        ({}, DM, "pairing_required"),
        ({}, {}, "sender_not_allowed"),
        (ADA, DM, "direct_message"),
        (ADA, {}, "mentioned"),
        ({"allow_from": ["ADA", "other:ada"]}, {}, "sender_not_allowed"),
        ({"allow_from": ["chat:ada"]}, {}, "mentioned"),
        (ADA, {"sender": Sender(id="eve", name="ada", username="ada")}, "sender_not_allowed"),
        ({"dm": "allowlist"}, DM, "dm_not_allowed"),
        (ADA | {"dm": "disabled"}, DM, "dm_disabled"),
        (ADA | {"groups": "disabled"}, {}, "group_disabled"),
        (ADA | {"group_allow_from": []}, {}, "sender_not_allowed"),
        ({"group_allow_roles": ["ops"]}, {"sender": Sender(id="x", roles=["ops"])}, "mentioned"),
        ({"conversations": {"general": {"groups": "open"}}}, {"thread": "t"}, "mentioned"),
        ({"conversations": {"random": {"groups": "open"}}}, {}, "sender_not_allowed"),
        (ADA | {"conversations": {"chat:general": {"require_mention": False}}}, says(),
         "mention_not_required"),
        ({}, OWN_RULES, "mentioned"),
        ({"groups": "disabled"}, OWN_RULES, "group_disabled"),
        ({"groups": "open", "allow_bots": True}, {"who": "me", "bot": True}, "self"),
        (ADA, {"bot": True}, "bot"),
        (ADA, says(), "missing_mention"),
        (ADA, says(can_detect_mention=False), "mention_not_required"),
        (ADA, REPLY, "reply_to_bot"),
        (ADA | {"implicit_mentions": []}, REPLY, "missing_mention"),
        (ADA | {"allow_bots": True}, REPLY | {"bot": True}, "missing_mention"),
        (ADA, says("/Reset now"), "command"),
        (ADA, says("@bot /reset", command_body="/reset", mentioned=True), "command"),
        (ADA, says("/reset @hal", mentions_others=True), "missing_mention"),
        (ADA, says("/usr/bin is full"), "missing_mention"),
        ({"groups": "open"}, says("/reset"), "command_not_allowed"),
        (ADA | {"command_allow_from": ["bob"]}, says("/reset"), "command_not_allowed"),
    ],
)  # fmt: skip
async def test_the_first_gate_to_object_gives_the_reason(policy, message, reason):
    result = await make(policy=Policy(**policy)).run(Chat(), event("1", **message))
    assert result.admission.reason == reason


@pytest.mark.parametrize(
    ("answer", "then"), [("ok", "bot_thread_participant"), (None, "missing_mention")]
)
async def test_a_thread_needs_no_mention_once_the_bot_has_spoken_in_it(answer, then):
    inbound, chat = make(lambda context: answer), Chat()
    await inbound.run(chat, event("1", thread="t"))
    later = event("2", "and?", thread="t"), event("3", "and?", thread="other")
    assert reasons(await run_all(inbound, chat, *later)) == [then, "missing_mention"]


async def test_a_follow_up_counts_even_before_the_first_answer_is_out():
    events = event("1", thread="t"), event("2", "and?", thread="t")
    results = await run_all(make(store=SlowStore()), Chat(), *events)
    assert reasons(results) == ["mentioned", "bot_thread_participant"]


async def test_a_bot_gets_twenty_events_a_minute_and_then_a_minutes_silent_rest():
    inbound, chat = make(policy=OPEN.replace(allow_bots=True)), Chat()

    async def hal(id, who="hal"):
        return (await inbound.run(chat, event(id, who=who, bot=True))).admission.reason

    assert [await hal(n) for n in range(22)] == ["mentioned"] * 20 + ["bot_loop"] * 2
    assert len(chat.sent) == 20 and await hal("a", who="kit") == "mentioned"
    inbound.clock.advance(59)
    assert await hal("b") == "bot_loop"
    inbound.clock.advance(1)
    assert await hal("c") == "mentioned"


async def test_a_stranger_gets_one_code_and_is_let_in_once_it_is_approved():
    inbound, chat = make(policy=Policy(), store=SlowStore()), Chat()
    await run_all(inbound, chat, event("1", **DM), event("2", **DM))
    (request,), (notice,) = await inbound.pairing.pending(), chat.sent
    assert len(request.code) == 8 and request.code in notice
    await inbound.pairing.approve(f" {request.code.lower()} ")
    later = event("3", **DM), event("4"), event("5", "/status", **DM)
    assert reasons(await run_all(inbound, chat, *later)) == [
        "direct_message",
        "sender_not_allowed",
        "command_not_allowed",
    ]
    assert not (await inbound.run(Chat(account="other"), event("6", **DM))).admission.runs_agent


async def test_strangers_cannot_block_pairing_and_a_code_lasts_an_hour(monkeypatch):
    monkeypatch.setattr(pairing, "MAX_PENDING", 3)
    inbound, chat = make(policy=Policy(), store=SlowStore()), Chat()
    await run_all(inbound, chat, *(event(who, who=who, room=who) for who in "abcd"))
    pending = await inbound.pairing.pending()
    assert len(chat.sent) == 4 and [each.sender_id for each in pending] == ["b", "c", "d"]
    inbound.clock.advance(3600)
    with pytest.raises(LookupError, match="an hour"):
        await inbound.pairing.approve(pending[0].code)
    assert (await inbound.run(chat, event("again", who="d", room="d"))).replies


async def test_a_code_that_was_not_sent_is_offered_again():
    inbound = make(policy=Policy())
    first = await inbound.run(Chat(deliver=raising(NotDispatchedError())), event("1", **DM))
    assert first.warnings and (await inbound.run(Chat(), event("2", **DM))).replies


def test_a_policy_file_reads_the_same_however_it_was_saved(tmp_path):
    text = 'dm = "Open"\n\nallow_from = [42, " U1"]\n[conversations.C1]\nrequire_mention = false\n'
    (path := tmp_path / "p.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    overrides = {"C1": {"require_mention": False}}
    expected = Policy(dm="open", allow_from=["U1", "42"], conversations=overrides)
    assert Policy.from_toml(path) == expected


@pytest.mark.parametrize(
    ("model", "text", "words"),
    [
        (
            Policy,
            b"require_mentions = true",
            "'require_mentions' (did you mean 'require_mention'?)",
        ),
        (Policy, b'dm = "opne"', "dm: Input should be 'pairing'"),
        (Policy, b'allow_from = "U1, U2"', "allow_from: give each id its own quotes"),
        (Policy, b'commands = ["reset"]', "commands: write a command as people type it"),
        (Policy, b'allow_from = ["*"]', "allow_from: ids match exactly"),
        (Policy, b"[conversations.C1]\ngroup = 1", "conversations.C1: unknown key 'group'"),
        (Policy, b"history_limit = -1", "history_limit:"),
        (Policy, b"\ndm = open", "line 2"),
        (Policy, 'dm = "open"'.encode("utf-16"), "save it as UTF-8"),
        (Policy, None, "No such file"),
        (Routing, b'[[bindings]]\nagent = "a"', "bindings.0.channel: Field required"),
        (Routing, b'bindings = [{agent="a", channel="c", conversation="x"}]', "needs its kind"),
        (Routing, b'links = {ada = ["U1"]}', "links: 'U1' must be `channel:id`"),
        (Routing, b'owner = "ada"', "owner: 'ada'"),
    ],
)
def test_a_bad_settings_file_names_the_file_and_the_key(tmp_path, model, text, words):
    path = tmp_path / "settings.toml"
    if text:
        path.write_bytes(text)
    with pytest.raises(ConfigError) as caught:
        model.from_toml(path)
    assert str(caught.value).startswith(str(path)) and words in str(caught.value)


@pytest.mark.parametrize("key", ["#secret", "#Secret", " #SECRET ", "Chat:#Secret"])
async def test_a_restriction_holds_however_its_room_is_spelt(key):
    inbound = make(policy=OPEN.replace(conversations={key: {"groups": "disabled"}}))
    assert reasons([await inbound.run(Chat(), event("1", room="#secret"))]) == ["group_disabled"]


async def test_rooms_whose_ids_depend_on_case_do_not_share_an_override():
    inbound = make(policy=Policy(conversations={"!aB": {"groups": "open"}}))
    assert reasons([await inbound.run(Chat(), event("1", room="!Ab"))]) == ["sender_not_allowed"]


async def test_a_room_with_its_own_list_is_closed_to_others_under_an_open_policy():
    inbound = make(policy=OPEN.replace(conversations={"general": {"group_allow_from": "ada"}}))
    results = await run_all(inbound, Chat(), event("1"), event("2", who="eve"))
    assert reasons(results) == ["mentioned", "sender_not_allowed"]


def test_a_policy_file_may_have_the_heading_that_a_bot_config_has(tmp_path):
    (path := tmp_path / "policy.toml").write_text('[policy]\nallow_from = "U1"')
    assert Policy.from_toml(path) == Policy(allow_from=["U1"])


async def test_a_bots_unaddressed_posts_are_no_loop():
    posts = [event(str(n), "build ok", who="hal", bot=True) for n in range(25)]
    inbound = make(policy=OPEN.replace(allow_bots=True))
    results = await run_all(inbound, Chat(), *posts, event("last", who="hal", bot=True))
    assert reasons(results)[-2:] == ["missing_mention", "mentioned"]


@pytest.mark.parametrize("policy", [Policy(), Policy(conversations={"a": {"groups": "open"}})])
def test_a_change_in_place_that_would_be_missed_is_refused(policy):
    for each in (policy, copy.deepcopy(policy)):
        with pytest.raises(TypeError, match=r"policy\.replace"):
            each.conversations["general"] = {"groups": "disabled"}


def one_queue(chat):
    """Without a conversation id, all of an account's events pass the gates in one queue."""
    ingest = chat.ingest
    chat.ingest = lambda raw: ingest(raw).replace(conversation_id=None)
    return chat


@pytest.mark.parametrize("where", [{}, {"room": "eve"}])
@pytest.mark.parametrize(
    ("policy", "early"),
    [
        ({"debounce": 5}, None),
        ({}, Preflight(debounce=5, debounce_key="album")),
        ({"context_visibility": "all"}, Preflight(media=Held(lambda: [Media(kind="image")]))),
    ],
)
async def test_a_refused_sender_cannot_hold_up_a_room(where, policy, early):
    inbound = make(policy=Policy(**ADA, **policy), clock=SimClock(jumps=False))
    chat = one_queue(Chat(preflight=lambda e: early if e.id == "1" else Preflight(debounce=0)))
    runs = run_all(inbound, chat, event("1", "talk", who="eve", **where), event("2"))
    await settle()
    assert "@bot hi" in chat.sent
    await runs


async def test_a_slow_pairing_notice_holds_up_nobody():
    inbound, held = make(policy=Policy(**ADA)), Held(lambda *_: None)
    stranger = event("1", who="eve", room="eve")
    notice = asyncio.create_task(inbound.run(one_queue(Chat(deliver=held)), stranger))
    await held.entered.wait()
    answer = asyncio.create_task(inbound.run(one_queue(Chat()), event("2")))
    await settle()
    assert answer.done() and not notice.done()
    held.go.set()
    await notice
