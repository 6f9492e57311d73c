"""Whatever a person sent reaches the agent once, or leaves a mark and a warning."""

import pytest

from channels_demo.matrix.adapter import UNDECRYPTED
from channels_demo.matrix.wire import EncryptedFile
from channels_demo.rig import Rig
from kernel import Payload, Policy
from tests.matrix.events import (
    ADA,
    BOB,
    BOT,
    EVE,
    TO_BOT,
    answer_with,
    event,
    html,
    message,
    outcome,
    pill,
    replying,
)

MXC = "mxc://example.org/abc"
OLD = "org.matrix.msc1767.text"
LUNCH = "[Poll] Lunch?\n- Soup\n- Pie"


@pytest.fixture
def rig():
    return Rig("matrix")


def link(address, label):
    return f'<a href="{address}">{label}</a>'


def encrypted(session="s1", content=(), **more):
    return event("m.room.encrypted", {"session_id": session} | dict(content), ts=2**50, **more)


def poll(words):
    return {"question": words("Lunch?"), "answers": [words("Soup"), 5, words("Pie")]}


@pytest.mark.parametrize(
    ("type", "content", "line"),
    [
        ("m.sticker", {"body": "Landing", "url": MXC}, '<media:sticker> "Landing"'),
        ("m.poll.start", {"m.poll": poll(lambda text: {"m.text": [{"body": text}]})}, LUNCH),
        (
            "org.matrix.msc3381.poll.start",
            {"org.matrix.msc3381.poll.start": poll(lambda text: {OLD: text}), OLD: "Lunch?"},
            LUNCH,
        ),
        (
            "m.message",
            {"m.text": [{"body": "<b>hi</b>", "mimetype": "text/html"}, {"body": "hi"}]},
            "hi",
        ),
        ("m.poll.start", {"m.poll": 5}, "<could not be read: a message of type m.poll.start>"),
    ],
)
async def test_other_types_of_message_are_read(rig, type, content, line):
    result = await rig.feed(event(type, content | TO_BOT))
    assert result.context.prompt.replace("\n    ", "\n").endswith(f"{ADA}): {line}")
    assert bool(result.warnings) == ("could not" in line)


@pytest.mark.parametrize(
    ("body", "content", "line"),
    [
        ("Big Ben", {"msgtype": "m.location", "geo_uri": "geo:51,0"}, "Big Ben (geo:51,0)"),
        ("At geo:51,0", {"msgtype": "m.location", "geo_uri": "geo:51,0"}, "At geo:51,0"),
        ("a.pdf", {"msgtype": "org.example.file", "url": MXC}, '<media:attachment> "a.pdf"'),
        ("a.pdf", {"msgtype": "m.file"}, '<media:document> "a.pdf" (could not be fetched)'),
        ("", {"msgtype": "x.card"}, "<could not be read: a message of type x.card>"),
        (
            "** Unable **",
            {"msgtype": "m.bad.encrypted"},
            "<could not be read: an encrypted message>",
        ),
        (
            "from here",
            {"msgtype": "m.image", "filename": "a.png", "url": MXC}
            | html("from " + link("https://x.org/a", "here")),
            'from here (https://x.org/a) <media:image> "a.png"',
        ),
        (
            "both",
            {
                "msgtype": "dm.filament.gallery",
                "itemtypes": [{"itemtype": "m.image", "body": name, "url": MXC} for name in "ab"],
            },
            'both <media:image> (2 images) "a", "b"',
        ),
        ("look", html(f'look <img src="{MXC}">'), "look <media:image>"),
        ("ok :cat:", html(f'ok <img data-mx-emoticon src="{MXC}">'), "ok :cat:"),
    ],
)
async def test_places_files_and_captions_are_read(rig, body, content, line):
    result = await rig.feed(message(body, content | TO_BOT))
    assert result.context.prompt.endswith(f"{ADA}): {line}")
    assert bool(result.warnings) == ("could not" in line)


@pytest.mark.parametrize(
    ("body", "formatted", "text"),
    [
        (
            "see this and this now",
            f"see {link('https://x.org/?a&amp;b', '<b>this</b>')} and {link('y:z', 'this')} now",
            "see this (https://x.org/?a&b) and this (y:z) now",
        ),
        ("[it](https://x.org/a)", link("https://x.org/a", "it"), "[it](https://x.org/a)"),
        ("see x.org", "see " + link("http://x.org/", "x.org"), "see x.org"),
        ("ask Bob", "ask " + pill(BOB, "Bob"), "ask Bob"),
        ("New alert", "<p>New alert</p><p>disk <b>full</b></p>", "New alert\ndisk full"),
        ("", "only <i>here</i>", "only here"),
        ("**rain**y `day`", "<strong>rain</strong>y <code>day</code>", "**rain**y `day`"),
        ("ok", f"<mx-reply>{link('https://x.org', 'theirs')}</mx-reply>ok", "ok"),
    ],
)
async def test_what_only_the_html_has_reaches_the_agent_once(rig, body, formatted, text):
    assert (await rig.feed(message(body, html(formatted) | TO_BOT))).context.text == text


@pytest.mark.parametrize(
    ("body", "content"),
    [
        ("type `@bot help`", {}),
        (f"```\n{BOT}: hi\n```", {}),
        ("run `bot` first", {}),
        ("type @bot help", html("type <code>@bot help</code>")),
        ("    bot: hi", html("<pre><code>bot: hi</code></pre>")),
        ("bot", html(f"<code>{pill(BOT, 'bot')}</code>")),
        ("type `@bot help`", TO_BOT),
    ],
)
async def test_a_mention_inside_code_is_none(rig, body, content):
    assert outcome(await rig.feed(message(body, content))) == ("drop", "missing_mention")


async def test_a_mention_beside_code_is_one_and_leaves_the_code_alone(rig):
    assert (await rig.say("ada", "@bot what is `@bot`?")).context.text == "what is `@bot`?"
    assert (await rig.feed(message("@bot, and `@bot`?"))).context.text == "and `@bot`?"
    assert (await rig.say("ada", "try `@bot`")).context is None


@pytest.mark.parametrize(
    ("body", "content", "is_for_bot"),
    [
        ("Bob: you?", {"m.mentions": {"user_ids": [BOB]}}, False),
        ("Bob: you?", html(pill(BOB, "Bob") + ": you?"), False),
        (f"{BOB} you?", {}, False),
        (f"is `{BOB}` valid?", {}, True),
        ("mail bob@example.org: now", {}, True),
        ("Bob, bot: you?", {"m.mentions": {"user_ids": [BOB, BOT]}}, True),
    ],
)
async def test_in_the_bots_thread_naming_only_another_is_not_for_it(rig, body, content, is_for_bot):
    root = rig.post(await rig.say("ada", "@bot hi", thread="launch")).thread
    thread = {"m.relates_to": {"rel_type": "m.thread", "event_id": root.id}}
    assert (await rig.feed(message(body, content | thread))).admission.runs_agent == is_for_bot


async def test_a_reply_names_its_author_only_if_the_sender_did(rig):
    await rig.say("ada", "@bot hi", thread="launch")
    bobs = await rig.say("bob", "@ada it rains", thread="launch")
    assert (await rig.say("ada", "true?", reply_to=bobs)).replies
    assert not (await rig.say("ada", "@bob true?", reply_to=bobs)).replies


async def test_a_quote_that_cannot_be_fetched_leaves_a_mark(rig):
    answer_with(rig, "/event/", TimeoutError())
    result = await rig.feed(message("this?", TO_BOT | replying("$gone")))
    assert "<could not be read: the original message>" in result.context.prompt
    assert "TimeoutError" in " ".join(result.warnings)


async def test_a_thread_that_is_too_long_says_what_is_left_out(rig):
    for number in range(55):
        rig.sim.say("bob", f"reply {number}", thread="launch")
    result = await rig.say("ada", "@bot sum up", thread="launch")
    root, gap, first, *_ = result.context.supplemental.thread
    assert (root.body, first.body) == ("launch", "reply 6")
    assert gap.unread and "last 50 replies" in result.warnings[0]


# What the transport could not decrypt


async def test_an_undecrypted_dm_gets_a_notice_each_time_and_no_turn(rig):
    room = rig.post(await rig.say("ada", "hello", room="dm")).room.id
    for _ in range(2):
        assert outcome(await rig.feed(encrypted(room_id=room))) == ("drop", "encrypted")
    assert [post.text for post in rig.sim.sent] == ["You said: hello", UNDECRYPTED, UNDECRYPTED]


async def test_a_group_is_told_once_for_each_key_and_the_agent_sees_the_gaps(rig):
    for session in ("s1", "s1", "s2"):
        await rig.feed(encrypted(session))
    assert [post.text for post in rig.sim.sent] == [UNDECRYPTED] * 2
    prompt = (await rig.say("ada", "@bot well?")).context.prompt
    assert prompt.count("<could not be read: an encrypted message>") == 3


async def test_strangers_bots_and_reactions_get_no_notice(rig):
    rig.policy = Policy(allow_from=[ADA, BOB], allow_bots=True)
    await rig.feed(encrypted(sender=EVE))
    await rig.feed(encrypted(content={"org.matrix.msc1767.automated": True}, sender=BOB))
    await rig.feed(encrypted(content={"m.relates_to": {"rel_type": "m.annotation"}}))
    await rig.feed(event("m.room.encrypted", {}))
    assert not rig.sim.sent


async def test_a_stranger_in_a_dm_gets_one_pairing_code_and_no_notice(rig):
    rig.policy = Policy()
    *invite, hello = rig.sim.say("eve", "hello", room="dm").events
    await rig.feed(*invite)
    for number in range(3):
        await rig.feed(encrypted(f"s{number}", sender=EVE, room_id=hello["room_id"]))
    (code,) = rig.sim.sent
    assert "pairing" in code.text


# Choices


def asking(context):
    return (
        f"Chose {context.choice}" if context.choice else Payload(text="Go?", choices=["Yes", "👎"])
    )


@pytest.fixture
async def offer():
    rig = Rig("matrix", agent=asking)
    (post,) = rig.answers(await rig.say("ada", "@bot deploy"))
    return rig, post


@pytest.mark.parametrize("text", ["1", "yes", "@bot 1", "@bot Yes"])
@pytest.mark.parametrize("as_reply", [False, True])
async def test_a_typed_answer_is_read_past_a_pill_and_a_fallback(offer, text, as_reply):
    rig, post = offer
    result = await rig.say("ada", text, reply_to=post if as_reply else None)
    assert result.replies == ["Chose Yes"]
    assert post.text.startswith("Go?") and "✓ Yes" in post.text and "👎" not in post.text


@pytest.mark.parametrize(("emoji", "label"), [("1️⃣", "Yes"), ("1\u20e3", "Yes"), ("👎", "👎")])
async def test_a_reaction_to_the_offer_chooses_once_and_only_for_who_was_asked(offer, emoji, label):
    rig, post = offer
    for who, other in [("bob", emoji), ("ada", "🎉")]:
        assert outcome(await rig.react(who, post, other)) == ("handled", "reaction")
    assert (await rig.react("ada", post, emoji)).replies == [f"Chose {label}"]
    assert outcome(await rig.react("ada", post, "2️⃣")) == ("handled", "reaction")


async def test_a_thread_and_a_quote_show_an_edit_from_before_a_restart(rig):
    root = rig.sim.say("ada", "Friday")
    reply = rig.sim.say("bob", "at nine", thread=root)
    rig.sim.edit(root, "Saturday")
    rig.sim.edit(reply, "at ten")
    thread = (await rig.say("ada", "@bot when?", thread=root)).context.supplemental.thread
    assert [each.body for each in thread] == ["Saturday", "at ten"]


def test_an_encrypted_files_key_is_not_in_its_repr():
    fields = {"url": "mxc://a/b", "key": {"k": "hunter2"}, "iv": "i", "hashes": {"sha256": "s"}}
    file = EncryptedFile.read(fields)
    assert file.key == "hunter2" and "hunter2" not in repr(file)


@pytest.mark.parametrize(
    ("body", "formatted", "line"),
    [
        ("a.io/c/d or up", f"a.io/c/d or {link('https://a.io/c', 'up')}", "up (https://a.io/c)"),
        ("", "<details><summary>Log</summary>boom</details>", "Log\n    boom"),
        ("see", f'see <img src="{MXC}" alt="load.png">', '<media:image> "load.png"'),
    ],
)
async def test_what_only_the_html_has_is_read(rig, body, formatted, line):
    assert (await rig.feed(message(body, html(formatted) | TO_BOT))).context.prompt.endswith(line)


async def test_a_pill_may_have_a_matrix_uri(rig):
    formatted = link(f"matrix:u/{BOT[1:]}", "Robo") + ": hi"
    assert (await rig.feed(message("Robo: hi", html(formatted)))).context.text == "hi"


async def test_a_pill_in_code_is_no_mention_though_the_client_lists_it(rig):
    content = html(f"<code>{pill(BOT, 'Robo')}</code> hi") | TO_BOT
    assert (await rig.feed(message("Robo hi", content))).admission.reason == "missing_mention"


@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize(
    ("body", "formatted", "is_answered"),
    [
        ("Bob: look", f"{pill(BOB, 'Bob')}: look", False),
        ("Bob and bot, look", f"{pill(BOB, 'Bob')} and {pill(BOT, 'bot')}, look", True),
        (f"`{BOB}` fails", f"<code>{BOB}</code> fails", True),
    ],
)
async def test_what_follows_the_bot_and_calls_somebody_else_is_not_for_it(
    rig, in_thread, body, formatted, is_answered
):
    (id,) = (await rig.say("ada", "@bot hi")).deliveries[0].message_ids
    content = html(formatted) | replying(id) | {"m.mentions": {"user_ids": [BOT, BOB]}}
    if in_thread:
        content["m.relates_to"] |= {"rel_type": "m.thread", "event_id": id, "is_falling_back": True}
    result = await rig.feed(message(body, content, ts=2**50))
    assert result.admission.runs_agent is is_answered


async def test_a_quote_that_was_deleted_leaves_a_mark(rig):
    answer_with(rig, "/event/", event("m.room.message", {}))
    result = await rig.feed(message("why?", replying("$gone") | TO_BOT))
    assert "<could not be read: a deleted message>" in result.context.prompt
