"""Nothing that a person sent is lost in silence, and one message is one turn."""

import asyncio

import pytest

from channels_demo.platforms import build_adapter
from kernel import Override, Policy
from tests.telegram.helpers import (
    BOT,
    CALL,
    CHANNEL,
    DM,
    EVE,
    GENERAL,
    entity,
    message,
    rig_with,
    update,
)

URL = "https://example.org/a"
LINK = [entity("text_link", 0, 3, url=URL)]
PHOTO = [{"file_id": "small", "width": 90}, {"file_id": "big", "width": 800}]
NO_MENTION = Policy(groups="open", require_mention=False)


def rich(*blocks):
    return {"rich_message": {"blocks": list(blocks)}}


def keyboard(*buttons):
    return {"reply_markup": {"inline_keyboard": [list(buttons)]}}


def turns(rig):
    results = (result for step in rig.steps for result in step.results)
    return [result for result in results if result.admission.runs_agent]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (
            {"checklist": {"title": "Friday", "tasks": [
                {"text": "Map", "text_entities": LINK, "completion_date": 5}, {"text": "QA"}]}},
            f"[checklist: Friday; Map ({URL}) (done); QA]",
        ),
        (
            {"poll": {"question": "Go?", "description": "Map", "description_entities": LINK,
                      "options": [{"text": "Yes", "voter_count": 2},
                                  {"text": "No", "media": {"link": {"url": URL}}}],
                      "explanation": "It rains"}},
            f"[poll: Go?; Map ({URL}); Yes (votes: 2); No [link: {URL}]; It rains]",
        ),
        (
            {"contact": {"first_name": "Bob", "phone_number": "+47",
                         "vcard": "VERSION:3.0\r\nTEL:+47\r\nitem1.EMAIL;WORK:b@x.org\r\n"}},
            "[contact: Bob; +47; b@x.org]",
        ),
        (
            {"game": {"title": "Hail", "description": "Run", "text": "Top", "text_entities": LINK}},
            f"[game: Hail; Run; Top ({URL})]",
        ),
        (
            {"text": "News", **keyboard({"text": "Read", "url": URL}, {"text": "Like"})},
            f"News\n[buttons: Read ({URL}); Like]",
        ),
        (
            {"text": "App", **keyboard({"text": "Open", "web_app": {"url": URL}})},
            f"App\n[buttons: Open ({URL})]",
        ),
        (
            {"text": "Code", **keyboard({"text": "Copy", "copy_text": {"text": "4711"}})},
            "Code\n[buttons: Copy (4711)]",
        ),
        (rich({"type": "email_address", "text": "Bob", "email_address": "b@x.org"}),
         "Bob (b@x.org)"),
        ({"text": "look", "link_preview_options": {"url": URL}}, f"look\n[link: {URL}]"),
        ({"text": "Example.org/a", "link_preview_options": {"url": f"{URL}/"}}, "Example.org/a"),
        ({"text": URL, "entities": [entity("text_link", 0, len(URL), url=URL)]}, URL),
        ({"text": "Fri Mon", "entities": [entity("strikethrough", 0, 3)]}, "~~Fri~~ Mon"),
        ({"text": "run", "entities": [entity("code", 0, 3), *LINK]}, f"`run` ({URL})"),
        ({"text": "x = 1", "entities": [entity("pre", 0, 5, language="py")]}, "```py\nx = 1\n```"),
        (
            rich({"type": "list", "items": [
                {"label": "1.", "has_checkbox": True, "is_checked": True,
                 "blocks": [{"type": "paragraph", "text": "QA"}]}]}),
            "[x] 1. QA",
        ),
        (
            rich({"type": "buttons", "buttons": [{"text": "Read", "url": URL}]},
                 {"type": "paragraph", "text": {"type": "button", "button": {"text": "Go"}}}),
            f"Read ({URL})\nGo",
        ),
        (rich({"type": "map", "location": {"latitude": 1, "longitude": 2}}),
         "[location: 1.0, 2.0]"),
    ],
)  # fmt: skip
async def test_words_and_links_reach_the_agent_once(rig, fields, text):
    result = await rig.feed(update(chat=DM, **fields))
    assert (result.context.text, result.warnings) == (text, ())
    quoting = await rig.feed(update(**CALL, reply_to_message=message(message_id=3, **fields)))
    assert quoting.context.supplemental.quote.body == text


@pytest.mark.parametrize(
    ("fields", "kind", "shown"),
    [
        ({"sticker": {"file_id": "big", "emoji": "😭"}}, "sticker", "😭"),
        ({"document": {"file_id": "big", "file_name": "plan.pdf"}}, "document", "plan.pdf"),
        ({"audio": {"file_id": "big", "title": "Purple Rain"}}, "audio", "Purple Rain"),
        ({"poll": {"question": "Which?", "media": {"photo": PHOTO}}}, "image", "Which?"),
        ({"poll": {"options": [{"text": "A", "media": {"photo": PHOTO}}]}}, "image", "[poll: A]"),
        ({"paid_media": {"paid_media": [{"type": "photo", "photo": PHOTO}]}}, "image", "paid"),
        (rich({"type": "document", "document": {"file_id": "big", "file_name": "a.pdf"}}),
         "document", "a.pdf"),
    ],
)  # fmt: skip
async def test_a_file_is_found_wherever_it_is_and_named_in_the_prompt(rig, fields, kind, shown):
    context = (await rig.feed(update(chat=DM, **fields))).context
    assert [(media.kind, media.id) for media in context.media] == [(kind, "big")]
    assert context.prompt.count(shown) == 1


@pytest.mark.parametrize(
    ("fields", "what"),
    [
        ({"story": {"id": 1}}, "a story"),
        ({"text": "nice", "reply_to_story": {"id": 1}}, "a story"),
        ({"hologram": {"id": 1}}, "a kind of message"),
        ({}, "a kind of message"),
        ({"giveaway_winners": {"winner_count": 1}, "forward_date": 1}, "a kind of message"),
        ({"text": "and this?", "reply_to_message": message(hologram={})}, "the quoted message"),
        ({"paid_media": {"paid_media": [{"type": "preview"}]}}, "media that must be paid for"),
        ({"caption": "see", "photo": [{"width": 1}]}, "its photo"),
        (
            rich({"type": "paragraph", "text": "a"}, {"type": "hologram"}),
            "a block of the type holo",
        ),
    ],
)
async def test_what_cannot_be_read_leaves_a_warning_and_a_mark(rig, fields, what):
    result = await rig.feed(update(chat=DM, **fields))
    assert f"<could not be read: {what}" in result.context.prompt
    assert what in result.warnings[0]


async def test_a_reply_to_a_notice_quotes_nothing(rig):
    joined = message(message_id=3, new_chat_members=[EVE])
    assert (await rig.feed(update(**CALL, reply_to_message=joined))).context.supplemental is None


async def test_a_reply_to_one_task_quotes_that_task(rig):
    tasks = [{"id": 1, "text": "QA"}, {"id": 2, "text": "Ship"}]
    checklist = message(message_id=3, checklist={"title": "Friday", "tasks": tasks})
    raw = update(**CALL, reply_to_message=checklist, reply_to_checklist_task_id=2)
    assert (await rig.feed(raw)).context.supplemental.quote.body == "Ship"


@pytest.mark.parametrize(
    ("origin", "name"),
    [
        ({"forward_from": EVE}, "Eve"),
        ({"forward_sender_name": "Somebody"}, "Somebody"),
        ({"forward_from_chat": CHANNEL, "forward_signature": "Bob"}, "Bob, Drizzle news"),
    ],
)
async def test_a_forward_in_its_older_shape_is_a_forward_too(rig, origin, name):
    rig.policy = rig.policy.replace(allow_from=["5001"])
    context = (await rig.feed(update(chat=DM, text="/reset", forward_date=1, **origin))).context
    assert (context.command, context.supplemental.forwarded.sender.name) == (None, name)


async def test_a_post_through_an_inline_bot_is_the_persons(rig):
    result = await rig.feed(update(**CALL, via_bot={"id": 7, "is_bot": True, "first_name": "GIF"}))
    assert (result.context.sender.id, result.context.sender.name) == ("5001", "Ada")


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "@bot hi", "entities": [entity("mention", 0, 4), entity("code", 0, 4)]},
        {"text": "a /new@bot", "entities": [entity("bot_command", 2, 8), entity("pre", 0, 10)]},
        rich({"type": "pre", "text": ["try ", {"type": "mention", "text": "@bot"}]}),
    ],
)
async def test_a_name_inside_code_is_no_mention_even_if_it_is_marked_as_one(rig, fields):
    assert (await rig.feed(update(**fields))).admission.reason == "missing_mention"


async def test_code_that_a_person_types_reaches_the_agent_as_code(rig):
    result = await rig.say("ada", "@bot 🌧 why `@bot`?\n```\nif x:\n    y\n```")
    assert "`" not in result.raw["message"]["text"]
    assert result.context.text == "🌧 why `@bot`?\n```\nif x:\n    y\n```"


@pytest.mark.parametrize(
    ("text", "is_answered"),
    [("@bob look at this", False), ("and what about @bob?", True), ("@bob @bot agree?", True)],
)
async def test_a_reply_to_the_bot_that_calls_somebody_else_is_not_for_it(rig, text, is_answered):
    answer = rig.answers(await rig.say("ada", "@bot hi"))[0]
    assert (await rig.say("ada", text, reply_to=answer)).admission.runs_agent is is_answered


@pytest.mark.parametrize("room", ["general", "dm"])
@pytest.mark.parametrize(
    "paste",
    ["a" * 4200, "🌧 log line\n" * 1000, "a" * 2100 + "\n\n" + "b " * 1200],
    ids=["no break", "three parts", "an early break"],
)
@pytest.mark.parametrize("shape", ["@bot why? {} end", "why? {} end, @bot"])
async def test_a_paste_that_telegram_cuts_is_one_turn(rig, room, paste, shape):
    result = await rig.say("ada", shape.format(paste), room=room)
    assert len(rig.step(result).events) > 1
    (turn,) = turns(rig)
    assert "".join(turn.context.text.split()) == "".join(f"why? {paste} end".split())


async def test_only_a_long_text_and_its_writers_next_one_wait(rig):
    head = rig.sim.say("ada", "@bot " + "a" * 4000)
    await rig.feed(*head.events, *rig.sim.say("bob", "@bot unrelated").events)
    assert len(turns(rig)) == 2
    later = [await rig.say("ada", "@bot more") for _ in range(2)]
    assert [result.preflight and result.preflight.debounce for result in later] == [1, None]


async def test_two_texts_that_would_have_fitted_in_one_message_are_no_paste(rig):
    long, short = rig.sim.say("ada", "a" * 3000), rig.sim.say("ada", "@bot hi")
    await rig.feed(*long.events, *short.events)
    assert [turn.context.text for turn in turns(rig)] == ["hi"]


POST = update("channel_post", user=None, chat=CHANNEL, sender_chat=CHANNEL, text="new menu")
ORIGINS = {
    "new": {"forward_origin": {"type": "channel", "date": 1, "chat": CHANNEL, "message_id": 90}},
    "old": {"forward_date": 1, "forward_from_chat": CHANNEL, "forward_from_message_id": 90},
}


def copy(origin=ORIGINS["new"]):
    fields = {"sender_chat": CHANNEL, "is_automatic_forward": True, "text": "new menu"}
    return update(user={"id": 777000}, message_id=7, **fields, **origin)


@pytest.fixture
def linked():
    rig = rig_with()
    rig.policy, rig.sim.accept_any = NO_MENTION, True
    return rig


@pytest.mark.parametrize("shape", ORIGINS)
@pytest.mark.parametrize("step", [1, -1])
async def test_a_channels_post_and_its_copy_are_one_turn_in_either_order(linked, shape, step):
    events = [POST, copy(ORIGINS[shape])][::step]
    first, second = await asyncio.gather(*map(linked.feed, events))
    assert first.admission.runs_agent
    assert (second.admission.reason, second.kept_in_history) == ("channel_copy", True)


@pytest.mark.parametrize("step", [1, -1])
async def test_a_post_and_its_copy_are_one_turn_across_a_restart(linked, step):
    first, second = [POST, copy()][::step]
    assert (await linked.feed(first)).replies
    stored = linked.adapter.state.model_dump_json()
    linked.adapter = build_adapter(linked.make_adapter, linked.sim)
    linked.adapter.state = linked.adapter.state.model_validate_json(stored)
    assert (await linked.feed(second)).admission.reason == "channel_copy"


async def test_a_redelivered_post_does_not_free_its_copy(linked):
    reasons = [(await linked.feed(raw)).admission.reason for raw in (POST, POST, copy())]
    assert reasons[1:] == ["duplicate", "channel_copy"]


@pytest.mark.parametrize("events", [[], [POST]])
async def test_the_copy_gets_the_turn_if_the_post_is_unheard_or_refused(linked, events):
    linked.policy = NO_MENTION.replace(conversations={"-1009": Override(groups="disabled")})
    for raw in [*events, copy()]:
        await linked.feed(raw)
    assert [turn.context.conversation.id for turn in turns(linked)] == [str(GENERAL["id"])]


async def test_the_copy_of_the_bots_own_post_is_not_answered(linked):
    (id,) = (await linked.feed(POST)).deliveries[0].message_ids
    origin = {"forward_origin": ORIGINS["new"]["forward_origin"] | {"message_id": int(id)}}
    assert (await linked.feed(copy(origin))).admission.reason == "channel_copy"


async def test_a_forward_of_the_bots_words_is_no_echo(rig):
    origin = {"type": "user", "date": 1, "sender_user": BOT}
    result = await rig.feed(update(chat=DM, text="You said: hi", forward_origin=origin))
    assert result.context.supplemental.forwarded.sender.is_self


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "origin",
    [
        {"type": "user", "sender_user": EVE},
        {"type": "channel", "chat": CHANNEL | {"id": -1008}, "message_id": 3},
    ],
)
async def test_each_forward_into_a_channel_and_its_copy_are_one_turn(linked, origin, step):
    forward = {"forward_origin": origin | {"date": 1}}
    for id in (1, 2):
        for raw in [POST, copy(forward)][::step]:
            field = "channel_post" if raw is POST else "message"
            await linked.feed(raw | {field: raw[field] | forward | {"message_id": id}})
    assert len(turns(linked)) == 2


async def test_a_copy_from_before_the_flag_is_known_by_its_sender(linked):
    await linked.feed(POST)
    old = update(user={"id": 777000}, text="new menu", **ORIGINS["old"])
    assert (await linked.feed(old)).admission.reason == "channel_copy"


async def test_a_forwarded_paste_is_one_turn(rig):
    def part(id, text):
        origin = {"type": "user", "date": id, "sender_user": EVE}
        return update(chat=DM, message_id=id, text=text, forward_origin=origin)

    await rig.feed(part(1, "a" * 4096), part(2, "end"))
    (turn,) = turns(rig)
    assert turn.context.text.endswith("a\nend")


async def test_a_caption_under_something_unknown_leaves_a_mark(rig):
    result = await rig.feed(update(chat=DM, caption="look", hologram={"file_id": "f"}))
    assert "look <could not be read" in result.context.prompt
    assert result.warnings
