"""Whatever is done to a payload, it ends in a result. IRC's lines have a test of their own."""

import json
from copy import deepcopy
from random import Random

import pytest

from tests.matrix import events as matrix
from tests.platforms.helpers import RICH, rig_on, slots
from tests.slack import payloads as slack
from tests.telegram import helpers as telegram

JUNK = [None, "", "x", "$x", "<@", "\ud800", matrix.BOT, -1, 0, 1, 2**70, 1.5, 1e400, True]
JUNK += [[], [None], [[]], [{}], {}, {"a": 1}]


def rarer_events(sim, post):
    if sim.platform == "slack":
        return [slack.SLASH, slack.message("", blocks=post.events[0]["event"]["blocks"])]
    if sim.platform == "matrix":
        return [
            {"type": "m.direct", "content": {matrix.ADA: [matrix.ROOM]}},
            matrix.event("m.room.name", {"name": "Launch"}, state_key=""),
            matrix.event("m.room.redaction", {"redacts": post.id}),
        ]
    if sim.platform == "feishu":
        return sim.recall(sim.say("bob", "oops"))
    photo = [{"file_id": "s", "width": 90}, {"file_id": "l", "width": 900}]
    link = {"type": "url", "text": ["a", {"type": "mention", "text": "@bot"}], "url": "u"}
    external = {"origin": {"type": "user", "sender_user": telegram.EVE}, "photo": photo}
    return [
        *sim.say("bob", "/new@hal", attach="a.pdf", forward_from="eve").events,
        *sim.migrate(),
        telegram.update(
            chat=telegram.DM, rich_message={"blocks": [link, {"type": "photo", "photo": photo}]}
        ),
        telegram.update(chat=telegram.DM, poll={"question": "?", "options": [{"text": "a"}]}),
        telegram.update(**telegram.CALL, external_reply=external, quote={"text": "a"}),
    ]


def damage(value, random):
    if not (places := list(slots(value))):
        return value
    node, key = random.choice(places)
    if str(node[key]).startswith('{"'):  # JSON inside a string.
        node[key] = json.dumps(damage(json.loads(node[key]), random))
    elif random.random() < 0.25:
        del node[key]
    else:
        node[key] = deepcopy(random.choice(JUNK))
    return value


@pytest.mark.parametrize("platform", RICH)
async def test_a_damaged_event_never_raises(platform):
    random, reasons = Random(0), set()
    for _ in range(100):  # Each on a new rig, or nearly all would stop early as duplicates.
        rig = rig_on(platform, lambda context: None)
        sim = rig.sim
        quoted = sim.say("bob", "x", thread="launch", attach="a.pdf")
        post = sim.say("ada", "🌧 @bot /reset@bot and @bob", reply_to=quoted, attach="b.png")
        events = [*sim.say("ada", "hi", room="dm").events, *quoted.events, *post.events]
        events += [*sim.say("ada", "@bot so?", reply_to=post).events, *sim.react("bob", post)]
        events += rarer_events(sim, post) + sim.edit(post, "y")
        events += sim.delete(quoted) if platform != "telegram" else []
        for raw in deepcopy(events):
            for _ in range(random.randint(1, 3)):
                damage(raw, random)
            result = await rig.feed(random.choice([raw, json.dumps(raw), json.dumps(raw).encode()]))
            assert result.is_decided
            reasons.add(result.admission.reason)
    assert {"malformed", "mentioned", "direct_message"} <= reasons
