import asyncio
import json

import pytest

from channels_demo.telegram.features import MAX_MIGRATIONS, TelegramState
from kernel import Override, Policy
from tests.telegram.helpers import (
    BOT,
    CALL,
    CHANNEL,
    DM,
    EVE,
    GENERAL,
    bodies,
    entity,
    message,
    update,
)

PHOTO = [{"file_id": "big", "width": 800}, {"file_id": "small", "width": 90}]
FROM_EVE = {"type": "user", "date": 1, "sender_user": EVE}
ADA_COMMANDS = Policy(dm="open", groups="open", allow_from=["5001"])


async def test_equal_message_ids_in_two_chats_are_two_messages(rig):
    first = await rig.say("ada", "@bot one")
    second = await rig.say("ada", "@bot two", room="random")
    assert rig.post(first).id == rig.post(second).id
    assert (first.replies, second.replies) == (["You said: one"], ["You said: two"])


async def test_a_message_is_known_by_chat_and_id_whatever_its_update_id(rig):
    await rig.feed(update(**CALL))
    again = await rig.feed(json.dumps(update(**CALL) | {"update_id": 2}).encode())
    other = await rig.feed(update(**CALL, message_id=91))
    assert (again.admission.reason, other.admission.reason) == ("duplicate", "mentioned")


async def test_a_redelivery_at_the_same_moment_is_answered_once(rig):
    await rig.feed(update(**CALL), update(**CALL))
    assert len(rig.sim.sent) == 1


async def test_own_message_is_dropped_at_preflight(rig):
    result = await rig.feed(update(user=BOT, **CALL))
    assert (result.stage, result.admission.reason) == ("preflight", "self")


async def test_another_bot_cannot_keep_an_exchange_going_by_replying(rig):
    answer = rig.answers(await rig.say("ada", "@bot hi"))[0]
    assert (await rig.say("hal", "@bot hi")).admission.reason == "bot"
    rig.policy = Policy(groups="open", allow_bots=True)
    assert (await rig.say("hal", "ok", reply_to=answer)).admission.reason == "missing_mention"


@pytest.mark.parametrize("attach", [(), "radar.png"])
@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("🌧🌧 @bot rain?", "🌧🌧 rain?"),
        ("@BoT, rain?", "rain?"),
        ("hey @bot, ask @bob", "hey @bot, ask @bob"),
        ("rain? @bot", "rain?"),
        ("@bot\nif x:\n    y", "if x:\n    y"),
        ("@bot @bot hi", "hi"),
        ("@bot", ""),
    ],
)
async def test_the_bots_name_is_found_and_removed_in_text_and_captions(rig, written, read, attach):
    result = await rig.say("ada", written, attach=attach)
    assert (result.admission.reason, result.context.text) == ("mentioned", read)
    assert result.context.message.raw_body == written


@pytest.mark.parametrize("text", ["@botany hi", "mail me@bot", "@everyone hi", "the bot is slow"])
async def test_a_lookalike_is_no_mention(rig, text):
    assert (await rig.say("ada", text)).admission.reason == "missing_mention"


async def test_a_name_in_code_is_no_mention(rig):
    result = await rig.feed(update(text="@bot hi", entities=[entity("code", 0, 7)]))
    assert result.admission.reason == "missing_mention"


@pytest.mark.parametrize(("user", "reason"), [(BOT, "mentioned"), (EVE, "missing_mention")])
async def test_a_text_mention_goes_by_id(rig, user, reason):
    named = entity("text_mention", 0, 3, user=user)
    assert (await rig.feed(update(text="bot hi", entities=[named]))).admission.reason == reason


async def test_the_agent_sees_the_address_behind_a_link(rig):
    link = entity("text_link", 3, 4, url="https://example.org/a")
    result = await rig.feed(update(chat=DM, text="🌧 this one", entities=[link]))
    assert result.context.text == "🌧 this (https://example.org/a) one"


@pytest.mark.parametrize("text", ["/reset", "/reset@bot", "/Reset@BOT now", "@bot: /reset"])
async def test_a_command_is_the_same_with_or_without_the_bots_name(rig, text):
    rig.policy = ADA_COMMANDS
    assert (await rig.say("ada", text)).context.command == "/reset"


async def test_any_command_with_the_bots_name_is_a_mention(rig):
    result = await rig.say("ada", "/forecast@bot Oslo")
    assert (result.admission.reason, result.context.text) == ("mentioned", "/forecast Oslo")


async def test_another_bots_command_is_not_ours(rig):
    rig.policy = ADA_COMMANDS
    assert (await rig.say("ada", "/reset@hal")).admission.reason == "missing_mention"
    assert (await rig.say("ada", "/reset@hal", room="dm")).context.command is None
    answer = rig.answers(await rig.say("ada", "@bot hi"))[0]
    assert not (await rig.say("ada", "/warn@hal", reply_to=answer)).replies


async def test_a_command_shown_as_code_is_not_given(rig):
    rig.policy = ADA_COMMANDS
    marks = [entity("mention", 0, 4), entity("code", 5, 6)]
    assert (await rig.feed(update(text="@bot /reset", entities=marks))).context.command is None


async def test_a_topic_has_its_own_session_and_still_needs_a_mention(rig):
    topic = await rig.say("ada", "@bot hi", thread="launch")
    general = await rig.say("ada", "@bot hi")
    assert topic.context.conversation.is_topic
    assert topic.context.channel_context["topic_name"] == "launch"
    assert topic.context.supplemental is None
    assert topic.session_key != general.session_key
    assert (await rig.say("bob", "more", thread="launch")).admission.reason == "missing_mention"


async def test_a_reply_in_general_is_in_no_topic(rig):
    first = await rig.say("ada", "@bot hi")
    reply = await rig.say("ada", "and?", reply_to=rig.answers(first)[0])
    assert "message_thread_id" in reply.raw["message"]
    assert (reply.admission.reason, reply.session_key) == ("reply_to_bot", first.session_key)
    assert rig.answers(reply)[0].thread is None


async def test_talk_in_a_topic_that_the_bot_made_is_no_reply_to_it(rig):
    notice = message(BOT, message_id=7, forum_topic_created={"name": "launch"})
    talk = update(text="hi", message_thread_id=7, is_topic_message=True, reply_to_message=notice)
    assert (await rig.feed(talk)).admission.reason == "missing_mention"


async def test_people_and_private_topics_have_separate_sessions(rig):
    results = [
        await rig.say("ada", "hi", room="dm"),
        await rig.say("bob", "hi", room="dm"),
        await rig.say("ada", "hi", room="dm", thread="notes"),
    ]
    assert len({result.session_key for result in results}) == 3
    assert rig.answers(results[2])[0].thread.text == "notes"


async def test_a_quote_brings_its_author_and_media(rig):
    photo = await rig.say("bob", "the radar", attach="radar.png")
    context = (await rig.say("ada", "@bot what is it?", reply_to=photo)).context
    quote = context.supplemental.quote
    assert (quote.id, quote.sender.name, quote.body) == (photo.event.id, "Bob", "the radar")
    assert [media.kind for media in context.media] == ["image"]


async def test_a_partial_quote_is_only_the_chosen_words(rig):
    whole = message(EVE, message_id=3, text="sun, then hail")
    result = await rig.feed(update(**CALL, reply_to_message=whole, quote={"text": "hail"}))
    assert result.context.supplemental.quote.body == "hail"


async def test_a_quote_from_another_chat_names_its_origin(rig):
    origin = {"type": "channel", "date": 1, "chat": CHANNEL, "message_id": 4}
    external = {"origin": origin, "chat": CHANNEL, "message_id": 4, "photo": PHOTO}
    result = await rig.feed(update(**CALL, external_reply=external, quote={"text": "hail"}))
    quote = result.context.supplemental.quote
    assert (quote.id, quote.sender.name, quote.body) == ("-1009:4", "Drizzle news", "hail")
    assert quote.media[0].id == "big"


async def test_a_quoted_forward_is_judged_by_who_wrote_it(rig):
    rig.policy = Policy(allow_from=["5001"], context_visibility="allowlist")
    forward = message(message_id=3, text="secret", forward_origin=FROM_EVE)
    result = await rig.feed(update(**CALL, reply_to_message=forward))
    assert "secret" not in result.context.prompt


async def test_a_forward_neither_calls_nor_commands_the_bot(rig):
    rig.policy = ADA_COMMANDS
    for text in ("@bot hi", "/reset"):
        result = await rig.say("ada", text, forward_from="eve")
        assert result.admission.reason == "missing_mention"
    context = (await rig.say("ada", "/reset@bot", room="dm", forward_from="eve")).context
    assert (context.text, context.command) == ("/reset@bot", None)
    assert context.supplemental.forwarded.sender.name == "Eve"


async def test_a_hidden_origin_keeps_its_name(rig):
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Ada"}
    result = await rig.feed(update(chat=DM, text="hi", forward_origin=origin))
    sender = result.context.supplemental.forwarded.sender
    assert (sender.id, sender.name) == ("hidden", "Ada")


async def test_an_anonymous_admin_is_the_group_and_no_bot(rig):
    stand_in = {"id": 1087968824, "is_bot": True, "first_name": "Group"}
    result = await rig.feed(update(user=stand_in, sender_chat=GENERAL, **CALL))
    assert (result.context.sender.id, result.replies) == (str(GENERAL["id"]), ["You said: hi"])


async def test_a_linked_channels_copy_is_context_only(rig):
    origin = {"type": "channel", "date": 1, "chat": CHANNEL, "message_id": 4}
    fields = {"sender_chat": CHANNEL, "forward_origin": origin, "is_automatic_forward": True}
    result = await rig.feed(update(user={"id": 777000}, **fields, **CALL))
    assert (result.facts.sender.id, result.kept_in_history) == ("-1009", True)


async def test_a_channel_post_needs_no_author(rig):
    rig.sim.accept_any = True
    result = await rig.feed(update("channel_post", user=None, chat=CHANNEL, **CALL))
    assert (result.context.conversation.kind, bodies(rig)[0]["chat_id"]) == ("channel", -1009)


async def test_an_album_is_one_turn_with_a_result_for_each_file(rig):
    result = await rig.say("ada", "@bot which?", attach=["a.png", "b.mp4", "c.png"])
    assert [media.kind for media in result.context.media] == ["image", "video", "image"]
    reasons = [each.admission.reason for each in rig.step(result).results]
    assert (reasons, len(rig.sim.sent)) == (["mentioned", "merged", "merged"], 1)


async def test_two_albums_at_once_are_two_turns(rig):
    say = rig.say
    await asyncio.gather(*(say("ada", room="dm", attach=["a.png", "b.png"]) for _ in range(2)))
    assert len(rig.sim.sent) == 2


async def test_a_forwarded_album_merges_though_its_dates_differ(rig):
    fields = {"chat": DM, "photo": PHOTO, "media_group_id": "7"}
    parts = [update(message_id=n, forward_origin=FROM_EVE | {"date": n}, **fields) for n in (8, 9)]
    assert len((await rig.feed(*parts)).context.media) == 2


async def test_a_lone_file_has_an_empty_body_an_id_and_no_wait(rig):
    start = rig.clock.now()
    result = await rig.feed(update(chat=DM, photo=PHOTO))
    (media,) = result.context.media
    assert (result.context.text, media.id, media.url, rig.clock.now()) == ("", "big", None, start)


PLACE = {"latitude": 59.9, "longitude": 0.0}


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"contact": {"first_name": "Bob", "phone_number": "+47 1"}}, "[contact: Bob; +47 1]"),
        ({"location": PLACE}, "[location: 59.9, 0.0]"),
        (
            {"location": PLACE, "venue": {"title": "Café", "address": "Quay 1", "location": PLACE}},
            "[venue: Café; Quay 1; 59.9, 0.0]",
        ),
        ({"poll": {"question": "Ship?", "options": [{"text": "Yes"}]}}, "[poll: Ship?; Yes]"),
        ({"checklist": {"title": "Friday", "tasks": [{"text": "QA"}]}}, "[checklist: Friday; QA]"),
        ({"dice": {"emoji": "🎲", "value": 4}}, "[dice: 🎲 4]"),
    ],
)
async def test_what_has_no_text_is_put_into_words(rig, fields, text):
    assert (await rig.feed(update(chat=DM, **fields))).context.text == text


async def test_a_rich_message_is_read_with_its_mentions_links_tables_and_files(rig):
    link = {"type": "url", "text": "map", "url": "https://example.org"}
    blocks = [
        {"type": "paragraph", "text": ["🌧 ", {"type": "mention", "text": "@bot"}, " see ", link]},
        {
            "type": "table",
            "cells": [[{"text": "a"}, {"text": "b"}], [{"text": "1"}, {"text": "2"}]],
        },
        {"type": "photo", "photo": PHOTO, "caption": {"text": "radar"}},
    ]
    context = (await rig.feed(update(rich_message={"blocks": blocks}))).context
    assert context.text == "🌧 see map (https://example.org)\na | b\n1 | 2\nradar"
    assert context.media[0].id == "big"


async def test_edits_reactions_and_joins_start_no_turn_and_have_their_own_ids(rig):
    first = await rig.say("ada", "hello")
    results = [
        await rig.edit(first, "@bot hello"),
        await rig.edit(first, "@bot hello!"),
        await rig.react("bob", first),
        await rig.join("eve"),
    ]
    assert [r.admission.reason for r in results] == ["edit", "edit", "reaction", "lifecycle"]
    assert len({result.event.id for result in [first, *results]}) == 5
    assert not rig.sim.calls


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        ({"update_id": 1, "callback_query": {"id": "1"}}, "interaction"),
        ({"update_id": 1, "my_chat_member": {"date": 1}}, "lifecycle"),
        ({"update_id": 1, "hologram": {"id": 1}}, "unknown"),
        (update(hologram_started={"id": 1}), "lifecycle"),
        (update(message_id=0, ephemeral_message_id=4, **CALL), "ephemeral_message"),
        (update(web_app_data={"data": "x"}), "interaction"),
        (update(message_id=0, **CALL), "lifecycle"),
        (update("business_message", chat=DM, **CALL), "business_message"),
        (update("guest_message", **CALL), "guest_message"),
        (update(chat=GENERAL | {"is_direct_messages": True}, **CALL), "channel_direct_message"),
    ],
)
async def test_what_cannot_be_answered_in_place_is_handled_with_a_reason(rig, raw, reason):
    admission = (await rig.feed(raw)).admission
    assert (admission.kind, admission.reason, rig.sim.calls) == ("handled", reason, [])


@pytest.mark.parametrize("notice", [0, 1])
async def test_policy_session_and_history_survive_a_migration(rig, notice):
    (old,) = rig.ids("random")
    rig.policy = Policy(conversations={old: Override(groups="open")})
    before = await rig.say("ada", "@bot hi", room="random")
    await rig.say("bob", "it will hail", room="random")
    await rig.feed(rig.sim.migrate("random")[notice])
    rig.adapter.state = TelegramState.model_validate_json(rig.adapter.state.model_dump_json())
    after = await rig.say("ada", "@bot again", room="random")
    assert (after.session_key, after.context.history[0].body) == (
        before.session_key,
        "it will hail",
    )
    assert after.context.conversation.native_channel_id == str(bodies(rig)[-1]["chat_id"]) != old


def test_remembered_migrations_are_bounded():
    state = TelegramState()
    for number in range(MAX_MIGRATIONS + 5):
        state.note_migration(number, -number)
    assert len(state.old_ids) == MAX_MIGRATIONS
    assert not TelegramState().old_ids


@pytest.mark.parametrize("raw", [b"", b"\xff", b"[]", "{", None, 7, {}, {"message": 1}])
async def test_what_is_no_update_is_malformed(rig, raw):
    assert (await rig.feed(raw)).admission.reason == "malformed"


@pytest.mark.parametrize(
    ("raw", "problem"),
    [(b"[]", "getUpdates"), ({"ok": True, "result": []}, "getUpdates"), (b"7", "dictionary")],
)
async def test_what_is_no_update_is_told_what_it_is(rig, raw, problem):
    assert problem in (await rig.feed(raw)).admission.detail
