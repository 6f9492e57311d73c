"""Real payloads and the Bot API's schema, so adapter and simulator cannot agree on a mistake."""

import json
from pathlib import Path

import pytest

from kernel import Media, Payload
from tests.telegram.helpers import rig_with

# Every other update in the corpus is news about a chat.
REASONS = {
    "direct_message": """animation audio checklist command command_message command_tag_valid
        command_tag_wrong command_with_parameters contact dice document entities food game giveaway
        invoice message message_forward_origin message_poll not_command photo sticker story text
        video video_note voice""",
    "missing_mention": """channel_post message_different_topic message_different_topic_reply
        message_general_topic message_general_topic_reply message_topic""",
    "bot": "rich_message",
    "edit": "edited_business_message edited_channel_post edited_message",
    "reaction": "message_reaction message_reaction_count",
    "interaction": """callback_query callback_query_complex callback_query_inaccessible_message
        callback_query_without_message chat_shared chosen_inline_result inline_query poll_answer
        users_shared web_app_data""",
    "business_message": "business_message",
    "guest_message": "guest_message",
}
SCALARS = {"Integer": int, "String": str, "Boolean": bool, "Float": float, "InputFile": Path}


@pytest.fixture(scope="module")
def corpus(shared):
    return shared / "corpus" / "telegram"


@pytest.fixture(scope="module")
def spec(corpus):
    return json.loads((corpus / "spec" / "api.min.json").read_bytes())


async def run(raw, **options):
    rig = rig_with(**options)
    rig.sim.accept_any = True
    return await rig.feed(raw)


def fits(spec, value, name):
    if name.startswith("Array of "):
        return isinstance(value, list) and all(fits(spec, item, name[9:]) for item in value)
    if name in SCALARS:
        return isinstance(value, SCALARS[name])
    shape = spec["types"].get(name) or spec["methods"][name]
    if "subtypes" in shape:
        return any(fits(spec, value, subtype) for subtype in shape["subtypes"])
    fields = {field["name"]: field for field in shape.get("fields", ())}
    return (
        isinstance(value, dict)
        and {key for key in fields if fields[key]["required"]} <= value.keys() <= fields.keys()
        and all(any(fits(spec, value[key], kind) for kind in fields[key]["types"]) for key in value)
    )


async def test_every_update_has_the_right_outcome(corpus):
    paths = sorted((corpus / "nutgram-updates").glob("*.json"))
    results = {path.stem: await run(path.read_bytes()) for path in paths}
    expected = {name: reason for reason, names in REASONS.items() for name in names.split()}
    reasons = {name: result.admission.reason for name, result in results.items()}
    assert reasons == dict.fromkeys(results, "lifecycle") | expected
    for name, result in results.items():
        assert (result.error, len(result.replies)) == (None, reasons[name] == "direct_message"), (
            name
        )


@pytest.mark.parametrize(
    ("name", "topic", "quote"),
    [
        ("message_topic", "33", None),
        ("message_different_topic_reply", "33", "aaaa"),
        ("message_general_topic", None, None),
        ("message_general_topic_reply", None, "aaaaaa"),
    ],
)
async def test_real_topics_and_replies_are_told_apart(corpus, name, topic, quote):
    facts = (await run((corpus / "nutgram-updates" / f"{name}.json").read_bytes())).facts
    assert facts.conversation.thread_id == facts.reply.message_thread_id == topic
    assert (facts.supplemental and facts.supplemental.quote.body) == quote


async def test_recorded_messages_are_read(corpus):
    recording = json.loads((corpus / "vercel-replay" / "telegram.json").read_bytes())
    rig = rig_with()
    rig.adapter.bot_name, rig.sim.accept_any = recording["botName"], True
    texts = [(await rig.feed(recording[key])).context.text for key in ("mention", "followUp")]
    assert texts == ["hi", "how are you"]
    raw = json.loads((corpus / "vercel-replay" / "photo.json").read_bytes())
    (media,) = (await run(raw)).context.media
    assert media.id == raw["message"]["photo"][-1]["file_id"]


@pytest.mark.parametrize(
    ("name", "waits"),
    [
        ("too_long", 0),
        ("user_deactivated", 0),
        ("wrong_file_id", 0),
        ("too_many_requests", 15 * 60 // 14),
    ],
)
async def test_real_errors_mean_not_sent(rig, corpus, name, waits):
    response = json.loads((corpus / "nutgram-errors" / f"{name}.json").read_bytes())
    rig.sim.answer = lambda method, body: response
    result = await rig.say("ada", "@bot hi")
    assert result.deliveries[0].outcome == "not_sent"
    assert rig.sim.calls[-1].time - rig.sim.calls[0].time == 14 * waits


async def test_events_calls_and_responses_fit_the_schema(rig, spec, tmp_path):
    files = [tmp_path / f"a.{suffix}" for suffix in ("png", "gif", "mp4", "mp3", "pdf")]
    for file in files:
        file.write_bytes(b"x")

    async def agent(context):
        yield "**a** [b](https://example.org) "
        await rig.clock.sleep(5)
        yield "\n\n> ~~c~~\n\n```py\nd\n```"
        yield "\n\nThe end."
        yield Payload(media=[Media(path=str(file)) for file in files])
        yield Payload(text="Again?", choices=["Yes"])

    rig.inbound.agent = agent
    first = await rig.say("ada", "🌧 @bot /new@hal", thread="launch", attach=["a.png", "b.mp4"])
    await rig.say("bob", "ok", reply_to=rig.answers(first)[0], attach="a.mp3")
    await rig.say("bob", "@bot", reply_to=await rig.say("hal", "built"), attach="a.pdf")
    await rig.say("ada", "hi", room="dm", forward_from="eve")
    await rig.feed(*rig.sim.choose("ada", rig.answers(first)[-1], "Yes"))
    await rig.say("bob", "`code` " + "long " * 1000)
    await rig.edit(first, "changed")
    await rig.react("bob", first)
    await rig.join("eve")
    await rig.feed(*rig.sim.migrate())

    for event in (event for step in rig.steps for event in step.events):
        assert fits(spec, event, "Update"), event
    assert len({call.method for call in rig.sim.calls}) == 8
    for call in rig.sim.calls:
        assert fits(spec, call.body, call.method), call
        returns = spec["methods"][call.method]["returns"]
        assert any(fits(spec, call.response["result"], name) for name in returns), call
    assert not fits(spec, {"chat_id": 1, "text": "a", "message_thread_id": "2"}, "sendMessage")
