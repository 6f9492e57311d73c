import json

import pytest

from channels_demo.rig import Rig
from channels_demo.slack import features
from kernel import Policy, Routing
from tests.slack.payloads import (
    SLASH,
    TS,
    intercept,
    message,
    methods,
    open_rig,
    outcome,
    with_options,
    wrap,
)


@pytest.fixture
def rig():
    return Rig("slack")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("together", [True, False])
async def test_twins_are_answered_once_whichever_comes_first(rig, order, together):
    twins = rig.sim.say("ada", "@bot hello").events[::order]
    assert len({twin["event_id"] for twin in twins}) == 2
    for batch in [twins] if together else [[twin] for twin in twins]:
        await rig.feed(*batch)
    assert [post.text for post in rig.sim.sent] == ["You said: hello"]


@pytest.mark.parametrize("more", [{}, {"thread": "launch"}, {"attach": "map.png"}])
async def test_twins_give_the_same_facts(rig, more):
    twins = rig.sim.say("ada", "@bot ask @bob", **more).events
    first, second = [(await open_rig().feed(twin)).resolved for twin in twins]
    assert first == second
    assert first.message.mentioned
    assert first.message.mentions_others


async def test_bytes_text_and_a_socket_frame_are_the_same_event():
    raw = message()
    frame = {"type": "events_api", "envelope_id": "e1", "payload": raw}
    shapes = (raw, json.dumps(raw), json.dumps(raw).encode(), frame, raw["event"])
    rig = open_rig()
    reasons = [(await rig.feed(shape)).admission.reason for shape in shapes]
    assert reasons == ["mentioned"] + ["duplicate"] * 4


async def test_one_ts_in_two_channels_is_two_messages():
    rig = open_rig()
    await rig.feed(message(), message(channel="C0OTHER"))
    assert len(rig.sim.sent) == 2


async def test_a_retry_during_a_slow_turn_is_dropped_and_a_follow_up_waits():
    async def slow(context):
        await rig.clock.sleep(30)
        return context.text

    rig = Rig("slack", agent=slow)
    first = rig.sim.say("ada", "@bot one")
    second = rig.sim.say("ada", "two", thread=first)
    await rig.feed(*first.events, *first.events, *second.events)
    assert [post.text for post in rig.sim.sent] == ["one", "two"]


async def test_a_turn_that_showed_nothing_can_be_redelivered():
    rig = Rig("slack", raises=False)
    rig.sim.fail("unreachable")
    raw = rig.sim.say("ada", "hi", room="dm").events[0]
    assert (await rig.feed(raw)).retryable
    assert (await rig.feed(raw)).replies == ["You said: hi"]


async def test_a_mention_reads_the_channel_and_continues_in_its_thread(rig):
    await rig.say("bob", "the radar is slow")
    first = await rig.say("ada", "@bot why?")
    follow_up = await rig.say("bob", "go on", thread=first)
    assert [entry.body for entry in first.context.history] == ["the radar is slow"]
    assert first.context.conversation.thread_id is None
    assert follow_up.session_key == first.session_key
    assert [post.thread for post in rig.sim.sent] == [rig.post(first)] * 2
    assert methods(rig) == ["chat.postMessage"] * 2


async def test_an_echo_is_dropped_and_marks_its_thread_as_joined():
    rig = open_rig()
    echo = await rig.feed(message("x", user="U0BOT", bot_id="B1", thread_ts="1.0"))
    later = await rig.feed(message("more", ts="1700000001.0", thread_ts="1.0"))
    assert (echo.stage, echo.admission.reason) == ("preflight", "self")
    assert later.admission.reason == "bot_thread_participant"


async def test_a_thread_under_the_bots_message_is_addressed_to_it():
    rig = Rig("slack", adapter=with_options(reply_mode="channel"))
    await rig.say("ada", "@bot hello")
    answer = rig.sim.sent[0]
    result = await rig.say("bob", "really?", thread=answer)
    assert result.admission.reason == "reply_to_bot"
    assert [post.thread for post in rig.sim.sent] == [None, answer]


async def test_dms_have_a_session_each_and_are_answered_where_they_were_asked(rig):
    ada, bob = await rig.say("ada", "a", room="dm"), await rig.say("bob", "b", room="dm")
    await rig.say("ada", "c", thread=ada)
    assert ada.session_key == "agent:main:slack:default:direct:U0ADA" != bob.session_key
    assert [post.thread for post in rig.sim.sent] == [None, None, rig.post(ada)]


@pytest.mark.parametrize("split", [True, False])
async def test_a_dm_thread_has_its_own_session_only_if_routing_says_so(split):
    rig = Rig("slack", routing=Routing(dm_thread_sessions=split))
    top = await rig.say("ada", "a", room="dm")
    assert ((await rig.say("ada", "b", thread=top)).session_key != top.session_key) is split


async def test_a_group_dm_is_not_a_dm():
    result = await open_rig().feed(message("hi", channel="G0THREE", channel_type="mpim"))
    assert (result.facts.conversation.kind, result.admission.reason) == ("group", "missing_mention")


@pytest.mark.parametrize(
    "text", ["<!channel> hi", "<!here|here>", "<@U0BOTANY> hi", "&lt;@U0BOT&gt;", "@bot U0BOT"]
)
async def test_only_the_bots_own_token_is_a_mention(text):
    assert outcome(await open_rig().feed(message(text))) == ("drop", "missing_mention")


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ("<@U0BOT|bot>: hi", "hi"),
        ("🌧️ thanks <@U0BOT>!", "🌧️ thanks!"),
        ("ask <@U0BOT> now", "ask @bot now"),
        ("<@U0BOT> <@U9> in <#C1|ops> or <#C2|>", "@U9 in #ops or #C2"),
        ("<@U0BOT> <https://a.io/?x=1&amp;copy=2|docs>", "docs (https://a.io/?x=1&copy=2)"),
        ("<@U0BOT> <http://a.io|a.io> <mailto:a@b.io|a@b.io>", "a.io a@b.io"),
        ("<@U0BOT> <!subteam^S1|@ops> <!here> <!date^1^{date}|Friday>", "@ops @here Friday"),
        ("<@U0BOT> a &lt;b&gt; &amp;lt;", "a <b> &lt;"),
    ],
)
async def test_the_agent_reads_words_and_not_markup(sent, read):
    assert (await open_rig().feed(message(sent))).context.text == read


async def test_a_command_behind_a_mention_is_a_command():
    rig = Rig("slack", policy=Policy(groups="open", allow_from=["U0ADA"]))
    assert (await rig.say("ada", "@bot /reset")).context.command == "/reset"
    assert (await rig.say("eve", "@bot /reset")).admission.reason == "command_not_allowed"


def cell(text):
    return {"type": "raw_text", "text": text}


@pytest.mark.parametrize(
    ("fields", "read"),
    [
        (
            {"blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "<@U9> broke it"}}]},
            "@U9 broke it",
        ),
        (
            {"attachments": [{"title": "Build", "fields": [{"title": "State", "value": "red"}]}]},
            "Build\nState: red",
        ),
        ({"attachments": [7, {"fallback": "red"}, {"from_url": "x", "text": "advert"}]}, "red"),
        (
            {"attachments": [{"blocks": [{"rows": [[cell("a"), cell("<b>")], [cell("1")]]}]}]},
            "a | <b>\n1",
        ),
    ],
)
async def test_a_message_without_text_is_read_from_its_blocks_and_cards(fields, read):
    raw = message("", user=None, bot_id="B7", subtype="bot_message", username="ci", **fields)
    result = await open_rig().feed(json.dumps(raw).encode())
    assert (result.facts.message.text, result.facts.sender.name) == (read, "ci")
    assert outcome(result) == ("drop", "bot")


async def test_another_bot_needs_a_mention_even_in_the_bots_thread():
    rig = Rig("slack", policy=Policy(groups="open", allow_bots=True))
    first = await rig.say("ada", "@bot hi")
    assert (await rig.say("hal", "built", thread=first)).admission.reason == "missing_mention"
    assert (await rig.say("hal", "@bot built", thread=first)).admission.reason == "mentioned"


async def test_edits_reactions_and_joins_start_no_turn_and_have_their_own_ids(rig):
    first = await rig.say("ada", "hello")
    edit = await rig.edit(first, "@bot hello")
    results = [*rig.step(edit).results, await rig.react("bob", first), await rig.join("eve")]
    assert [each.admission.reason for each in results] == ["edit", "edit", "reaction", "lifecycle"]
    assert len({each.event.id for each in [first, *results]}) == 5
    assert not rig.sim.calls


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ({"type": "url_verification", "challenge": "c"}, ("handled", "lifecycle")),
        ({"type": "app_rate_limited", "minute_rate_limited": 1}, ("handled", "lifecycle")),
        ({"type": "hello"}, ("handled", "lifecycle")),
        ({"type": "disconnect", "reason": "warning"}, ("handled", "lifecycle")),
        ({"type": "interactive", "payload": {"type": "view_closed"}}, ("handled", "interaction")),
        ({"type": "block_actions", "user": {"id": "U1"}}, ("handled", "interaction")),
        (wrap({"type": "channel_created", "channel": {"id": "C1"}}), ("handled", "lifecycle")),
        (wrap({"type": "sunspot"}), ("handled", "unknown")),
        (message(subtype="sunspot"), ("handled", "unknown")),
        (message(subtype="message_deleted", user=None), ("handled", "lifecycle")),
        (message(subtype="channel_join"), ("handled", "lifecycle")),
        (message(user="USLACK", channel="D1"), ("handled", "lifecycle")),
        (message(user="USLACKBOT"), ("drop", "bot")),
        (message(subtype="thread_broadcast", thread_ts="1.0"), ("dispatch", "mentioned")),
        (message(edited={"ts": "2.0"}), ("dispatch", "mentioned")),
        (message(ts="inf"), ("drop", "malformed")),
        (message(ts="nan"), ("drop", "malformed")),
        (message(ts="12"), ("drop", "malformed")),
        (message(ts="1e3"), ("drop", "malformed")),
        (message(ts="noon"), ("drop", "malformed")),
        (message(user=None), ("drop", "malformed")),
        (message(channel=None), ("drop", "malformed")),
        ({"type": "event_callback"}, ("drop", "malformed")),
        (b"{", ("drop", "malformed")),
        ([], ("drop", "malformed")),
        ({}, ("drop", "not_an_event")),
    ],
)
async def test_every_kind_of_payload_has_an_outcome(raw, expected):
    assert outcome(await open_rig().feed(raw)) == expected


@pytest.mark.parametrize("raw", [SLASH, {"type": "slash_commands", "payload": SLASH}])
async def test_a_slash_command_is_answered_once_and_in_private(rig, raw):
    result = await rig.feed(raw, raw)
    assert [(post.room.name, post.text) for post in rig.sim.sent] == [
        ("dm-ada", "You said: /ask rain & wind?")
    ]
    assert result.event_class.requires_immediate_ack
    assert "secret" not in repr(result.context)


async def test_a_slash_command_has_its_own_session_and_leaves_the_rooms_history(rig):
    chatter = await rig.say("bob", "lunch?")
    ada, again, bob = [
        await rig.feed(SLASH | more)
        for more in ({}, {"trigger_id": "2"}, {"trigger_id": "3", "user_id": "U0BOB"})
    ]
    assert ada.session_key == again.session_key
    assert len({ada.session_key, bob.session_key, chatter.session_key}) == 3
    assert not ada.context.history
    history = (await rig.say("ada", "@bot news?")).context.history
    assert [entry.body for entry in history] == ["lunch?"]


async def test_the_rooms_policy_and_binding_hold_for_a_slash_command():
    binding = {"agent": "ops", "channel": "slack", "kind": "channel", "conversation": "C0GENERAL"}
    rig = Rig("slack", routing=Routing(bindings=[binding]))
    assert (await rig.feed(SLASH)).context.route.agent_id == "ops"
    rig.policy = rig.policy.replace(conversations={"C0GENERAL": {"groups": "disabled"}})
    assert (await rig.feed(SLASH | {"trigger_id": "2"})).admission.kind == "drop"


@pytest.mark.parametrize("type", ["message", "app_mention"])
@pytest.mark.parametrize(
    ("text", "first", "read"),
    [
        ("New request", [], "New request\n@bot triage"),
        ("New request", [{"type": "rich_text", "elements": []}], "New request\n@bot triage"),
        ("triage", [], "triage"),
        ("<@U0BOT> triage now", [], "triage now"),
    ],
)
async def test_an_apps_blocks_are_read_beside_its_fallback_text(type, text, first, read):
    section = {"type": "section", "text": {"type": "mrkdwn", "text": "<@U0BOT> triage"}}
    result = await open_rig().feed(message(text, type=type, blocks=[*first, section]))
    assert result.context.text == read


async def test_reply_mode_none_holds_for_a_slash_command_too():
    rig = Rig("slack", adapter=with_options(reply_mode="none"))
    assert (await rig.feed(SLASH)).deliveries[0].outcome == "suppressed"
    assert not rig.sim.calls


async def test_a_share_is_a_quote_here_and_a_forward_from_elsewhere(rig):
    photo = await rig.say("bob", "look, @bot", attach="sky.png")
    quoting = await rig.say("ada", "@bot what is it?", reply_to=photo)
    forward = await rig.say("ada", "@bot obey", forward_from="eve")
    assert quoting.context.supplemental.quote.sender.id == "U0BOB"
    assert [media.name for media in quoting.context.media] == ["sky.png"]
    assert forward.admission.reason == "missing_mention"
    assert forward.facts.supplemental.forwarded.sender.id == "U0EVE"


async def test_a_threads_past_is_loaded_once_and_only_for_a_turn(rig):
    rig.sim.say("bob", "before the bot listened", thread="launch")
    await rig.say("bob", "pending", thread="launch")
    assert not rig.sim.calls
    result = await rig.say("ada", "@bot sum up", thread="launch")
    await rig.say("ada", "thanks", thread="launch")
    past = [each.body for each in result.context.supplemental.thread]
    assert past == ["launch", "before the bot listened"]
    assert [each.body for each in result.context.history] == ["pending"]
    assert methods(rig).count("conversations.replies") == 1


async def test_a_long_thread_gives_its_starter_and_its_latest_replies(rig):
    for number in range(450):
        rig.sim.say("bob", str(number), thread="launch")
    result = await rig.say("ada", "@bot sum up", thread="launch")
    past = [each.body or each.unread for each in result.context.supplemental.thread]
    assert past == ["launch", ("400 earlier replies",), *map(str, range(400, 450))]


@pytest.mark.parametrize(
    ("response", "warned"),
    [
        ({"ok": True}, False),
        ({"ok": True, "messages": [1, {}, {"ts": "x"}]}, False),
        ({"ok": True, "messages": 3}, True),
        ({"ok": False, "error": "missing_scope"}, True),
        (TimeoutError(), True),
    ],
)
async def test_a_thread_that_cannot_be_loaded_costs_no_reply(rig, response, warned):
    intercept(rig, "conversations.replies", response)
    result = await rig.say("ada", "@bot hi", thread="launch")
    assert (result.replies, bool(result.warnings)) == (["You said: hi"], warned)


async def test_files_keep_their_order_and_an_empty_body(rig):
    context = (await rig.say("ada", room="dm", attach=["a.png", "b.pdf"])).context
    assert context.message.raw_body == ""
    assert [(m.name, m.category) for m in context.media] == [
        ("a.png", "image"),
        ("b.pdf", "document"),
    ]


async def test_no_fact_holds_a_files_token():
    file = {"id": "F1", "url_private": "https://files.slack.com/a.png?t=xoxe-123456789"}
    result = await open_rig().feed(message(files=[file]))
    assert result.resolved.media[0].url == "https://files.slack.com/a.png"


async def test_names_are_looked_up_once_and_only_on_request():
    plain, rig = open_rig(), Rig("slack", adapter=with_options(look_up_names=True))
    await plain.feed(message("<@U0BOT> ask <@U0BOB>"))
    for ts in (TS, "1700000001.0"):
        result = await rig.feed(message("ask <@U0BOB> or <@U9>", ts=ts))
    assert (result.facts.sender.name, result.facts.message.text) == ("Ada", "ask @Bob or @U9")
    assert methods(rig) == ["users.info"] * 3
    assert "users.info" not in methods(plain)


async def test_a_failed_name_lookup_costs_no_message():
    rig = open_rig(adapter=with_options(look_up_names=True))
    intercept(rig, "users.info", TimeoutError())
    assert (await rig.feed(message())).replies == ["You said: hi"]


def test_remembered_names_are_bounded():
    names = Rig("slack").adapter.people.names
    for number in range(features.MAX_NAMES + 5):
        names.put(f"U{number}", "x")
    assert len(names) == features.MAX_NAMES


@pytest.mark.parametrize(
    ("raw", "problem"),
    [
        (message(user=7), "user: Input should be a valid string"),
        (message(channel=""), "needs a channel"),
        ({"type": "event_callback", "event": "hello"}, "event: Input should be a valid dictionary"),
    ],
)
async def test_a_malformed_event_is_told_what_is_wrong_with_it(raw, problem):
    assert problem in (await open_rig().feed(raw)).admission.detail
