"""Recorded payloads and Slack's own specs, so that adapter and simulator cannot share a mistake."""

import json
import re

import pytest
from jsonschema import Draft4Validator

from channels_demo.rig import Rig
from channels_demo.slack import SlackSimulator
from kernel import Media, Payload
from tests.slack.payloads import SLASH, open_rig, outcome, with_options, wrap

BOT = "U00FAKEBOT01"


@pytest.fixture(scope="module")
def corpus(shared):
    return shared / "corpus" / "slack"


@pytest.fixture(scope="module")
def log(corpus):
    return [path.read_bytes() for path in sorted(corpus.glob("vercel-webhook-log/*.json"))]


def load(path):
    return json.loads(path.read_bytes())


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("together", [False, True])
async def test_the_recorded_exchange_gets_two_replies_in_its_thread(log, swap, together):
    events = [*(log[1::-1] if swap else log[:2]), *log[2:7]]
    rig = open_rig(BOT)
    for batch in [events] if together else [[event] for event in events]:
        await rig.feed(*batch)
    assert [(post.text, post.thread.id) for post in rig.sim.sent] == [
        ("You said: 1", "1766458026.240809"),
        ("You said: 2", "1766458026.240809"),
    ]


async def test_recorded_twins_give_the_same_facts(log):
    first, second = [(await open_rig(BOT).feed(raw)).resolved for raw in log[:2]]
    assert first == second


async def test_each_logged_event_has_its_reason(log):
    rig = open_rig(BOT)
    results = [await rig.feed(raw) for raw in log]
    assert " ".join(result.admission.reason for result in results) == (
        "mentioned duplicate self bot_thread_participant self self self "
        "lifecycle direct_message lifecycle lifecycle missing_mention"
    )
    assert results[-1].facts.message.text.endswith("| Units\nSamsung | QB55C | 3")


def expected(name, raw):
    """What a recording's own label says that it is."""
    for pattern, reasons in {
        "reaction$": ["reaction"],
        "action|submission": ["interaction"],
        "joined": ["lifecycle"],
        "slash": ["native"],
        "prompt": ["self"],
    }.items():
        if re.search(pattern, name.lower()):
            return reasons
    if raw["event"]["channel"].startswith("D"):
        return ["direct_message"]
    return ["mentioned"] if "mention" in name.lower() else ["bot_thread_participant", "mentioned"]


async def test_every_recorded_scenario_runs_as_its_labels_say(corpus):
    count = 0
    for path in sorted(corpus.glob("vercel-replay/*.json")):
        scenario = load(path)
        # One file holds a second recording, made with another bot.
        prompt = scenario.get("promptMessage", {}).get("event", {})
        rig = open_rig(scenario["botUserId"])
        for name, raw in scenario.items():
            if isinstance(raw, dict) and "token" in raw:
                if "slash" in name or name == "promptMessage":  # Both commands have one trigger_id.
                    rig = open_rig(prompt.get("user", scenario["botUserId"]))
                result = await rig.feed(raw)
                assert result.admission.reason in expected(name, raw), (path.name, name)
                assert bool(result.replies) is result.admission.runs_agent
                count += 1
    assert count > 25


async def test_every_sdk_shape_has_an_outcome_blank_or_filled_in(corpus):
    special = {"MessageChanged": "edit", "ReactionAdded": "reaction", "AppMention": "edit"}
    special |= dict.fromkeys(["Message", "MessageBot"], "bot")
    special |= dict.fromkeys(["MessageMe", "MessageFileShare"], "missing_mention")
    special["MessageThreadBroadcast"] = "missing_mention"
    paths = sorted(corpus.glob("java-sdk-shapes/*.json"))
    assert paths
    for path in paths:
        assert not (await open_rig().feed(path.read_bytes())).admission.runs_agent
        raw, reason = load(path), special.get(path.stem.removesuffix("Payload"), "lifecycle")
        raw["event"] |= {"channel": "C1", "ts": "1.5", "user": "U1"}
        raw["event"] |= {"bot_id": "B1"} if reason == "bot" else {}
        assert (await open_rig().feed(raw)).admission.reason == reason, path.name


async def test_no_exported_message_is_malformed(corpus):
    rig, reasons = open_rig(), set()
    for path in sorted(corpus.glob("workspace-export/*/*.json")):
        for each in load(path):
            reasons.add(outcome(await rig.feed(wrap(each | {"channel": path.parent.name})))[1])
    assert reasons == {"missing_mention", "bot", "lifecycle"}


def shape(node, path=""):
    """Every path in a payload, with the type of its value."""
    if isinstance(node, dict):
        return {item for key, value in node.items() for item in shape(value, f"{path}.{key}")}
    if isinstance(node, list):
        return {item for value in node for item in shape(value, path)}
    return {(path, type(node))}


async def test_the_simulator_invents_no_field(corpus, log):
    real = [*map(json.loads, log), *map(load, corpus.glob("java-sdk-shapes/*.json"))]
    real += [raw for path in corpus.glob("vercel-replay/*") for raw in load(path).values()]
    known = shape(real)
    # An edit nests a whole message. The SDK's attachment shape leaves out `is_share`.
    known |= {
        (path.replace(".event", f".event.{key}"), kind)
        for path, kind in known
        for key in ("message", "previous_message")
    }
    known.add((".event.attachments.is_share", bool))

    sim = SlackSimulator()
    first = sim.say("ada", "@bot hi @bob", attach="a.png")
    posts = [first, sim.say("hal", "x", thread=first), sim.say("bob", "x", room="dm")]
    posts += [sim.say("bob", "x", reply_to=posts[1]), sim.say("bob", "x", forward_from="eve")]
    await sim.call("chat.postMessage", {"channel": "C0GENERAL", "text": "a"})
    events = [event for post in posts for event in post.events] + sim.take_echoes()
    events += [*sim.edit(first, "b"), *sim.react("bob", first), *sim.join("eve")]
    assert shape(events) - known == set()

    wrapper = load(corpus / "spec" / "slack_common_event_wrapper_schema.json")
    wrapper["required"].remove("authed_users")  # The recordings have `authorizations` instead.
    for event in events:
        Draft4Validator(wrapper).validate(event)


async def test_the_adapters_calls_follow_the_web_api_spec(corpus, tmp_path):
    spec = load(corpus / "spec" / "slack_web_openapi_v2.json")
    newer = load(corpus / "spec" / "rate_limit_tiers.json")
    (tmp_path / "a.png").write_bytes(b"png")

    async def agent(context):
        yield "Here is the chart. "
        await rig.clock.sleep(5)
        yield "two"
        yield Payload(media=[Media(path=str(tmp_path / "a.png"))])

    rig = Rig("slack", agent=agent, adapter=with_options(look_up_names=True))
    await rig.say("ada", "@bot ask @eve", thread="launch")
    await rig.feed(SLASH)
    assert len({call.method for call in rig.sim.calls}) == 9
    patterns = {"channel": "defs_channel", "ts": "defs_ts", "thread_ts": "defs_ts"}
    patterns |= {"user": "defs_user_id", "channel_id": "defs_channel"}
    for call in rig.sim.calls:
        assert call.response["ok"]
        for key in patterns.keys() & call.body.keys():
            assert re.match(spec["definitions"][patterns[key]]["pattern"], call.body[key])
        if f"/{call.method}" not in spec["paths"]:
            assert call.method in newer or call.method in ("upload", "agents.sessions.setStatus")
            continue
        (operation,) = spec["paths"][f"/{call.method}"].values()
        parameters = {each["name"]: each.get("required") for each in operation["parameters"]}
        required = {name for name, needed in parameters.items() if needed} - {"token"}
        assert required <= call.body.keys() <= parameters.keys()
        assert set(operation["responses"]["200"]["schema"]["required"]) <= call.response.keys()
