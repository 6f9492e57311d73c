"""Matrix's quirks."""

import asyncio
from typing import Any

from channels_demo.checks.scenario import Scenario, expect
from channels_demo.checks.story import Answer, Configure, Say
from channels_demo.checks.texts import LINK
from channels_demo.toolkit.scene import Json, Post
from channels_demo.toolkit.simulator import Simulator
from kernel import Payload

_HTML = "org.matrix.custom.html"


def without_fallbacks(raw: Json) -> None:
    """Newer clients send a reply without a copy of what it answers, and may send no HTML."""
    content = raw["content"]
    if "<mx-reply>" in content.pop("formatted_body", ""):
        content["body"] = content["body"].partition("\n\n")[2]
    content.pop("format", None)


def with_me(raw: Json) -> None:
    """A message that is written with /me is an m.emote."""
    if raw["content"].get("msgtype") == "m.text":
        raw["content"]["msgtype"] = "m.emote"


def as_a_bare_file(raw: Json) -> None:
    """A file need not have `info`, and without a caption its name may be only its body."""
    content = raw["content"]
    content.pop("info", None)
    if content.get("filename") == content.get("body"):
        content.pop("filename", None)


def from_an_older_client(raw: Json) -> None:
    """Without m.mentions, a mention is a link to the user's id, which may be percent-encoded."""
    content = raw["content"]
    content.pop("m.mentions", None)
    if html := content.get("formatted_body"):
        content["formatted_body"] = html.replace("/#/@bot:", "/#/%40bot%3A")


def with_a_hidden_link(raw: Json) -> None:
    """A link's address may be only in the HTML."""
    content = raw["content"]
    if LINK in content.get("body", ""):
        html = content.get("formatted_body", content["body"])
        content["formatted_body"] = html.replace(LINK, f'<a href="{LINK}">here</a>')
        content |= {"format": _HTML, "body": content["body"].replace(LINK, "here")}


def as_a_place(raw: Json) -> None:
    """A place is an m.location, whose body describes it."""
    if raw["content"].get("msgtype") == "m.text":
        raw["content"] |= {"msgtype": "m.location", "geo_uri": "geo:59.9,10.7"}


def as_a_poll(raw: Json) -> None:
    """A poll is an event of its own type, whose words are its question and its answers."""
    if raw["content"].keys() == {"msgtype", "body", "m.mentions"}:
        first, _, rest = raw["content"]["body"].partition(" ")
        poll = {"question": {"body": first}, "answers": [{"org.matrix.msc1767.text": rest}]}
        raw["type"] = "org.matrix.msc3381.poll.start"
        raw["content"] = {raw["type"]: poll}


def forged_edit(sim: Simulator, post: Post) -> list[Json]:
    """A server passes on anybody's edit of a message, and only its author's counts."""
    new = {"msgtype": "m.text", "body": "E9"}
    relation = {"rel_type": "m.replace", "event_id": post.id}
    content = new | {"m.new_content": new, "m.relates_to": relation}
    return [_from_eve(sim, post, "m.room.message", content)]


def room_news(sim: Simulator, post: Post) -> list[Json]:
    """A topic and a pin are state events, whatever their content holds."""
    topic = {"topic": "E9", "body": "E9", "msgtype": "m.text"}
    return [
        _from_eve(sim, post, "m.room.topic", topic, state_key=""),
        _from_eve(sim, post, "m.room.pinned_events", {"pinned": [post.id]}, state_key=""),
    ]


def name_in_another_room(sim: Simulator, post: Post) -> list[Json]:
    """A display name holds in one room."""
    member = {"membership": "join", "displayname": "Eve"}
    who = {"sender": post.author.id, "state_key": post.author.id}
    return [_from_eve(sim, post, "m.room.member", member, room_id=sim.room("random").id, **who)]


def forged_direct_room(sim: Simulator, post: Post) -> list[Json]:
    """Only account data and the bot's own invite say that a room is direct."""
    eve = sim.person("eve").id
    invite = {"membership": "invite", "is_direct": True}
    return [
        _from_eve(sim, post, "m.direct", {eve: [post.room.id]}),
        _from_eve(sim, post, "m.room.member", invite, state_key=sim.person("hal").id),
    ]


def own_new_name(sim: Simulator, post: Post) -> list[Json]:
    """When the bot's avatar or name changes, the event is a join that follows a join."""
    who = {"sender": sim.bot.id, "state_key": sim.bot.id}
    member = {"membership": "join", "displayname": sim.bot.display_name}
    return [_from_eve(sim, post, "m.room.member", member, unsigned={"prev_content": member}, **who)]


def _from_eve(sim: Simulator, post: Post, type: str, content: Json, **fields: Any) -> Json:
    event = {"type": type, "content": content, "sender": sim.person("eve").id}
    place = {"event_id": sim.post_id(post.room), "room_id": post.room.id}
    return event | place | {"origin_server_ts": int(sim.clock.now() * 1000)} | fields


async def backlog(t: Scenario) -> None:
    """To join a room brings its recent past, which was not meant for now."""
    old = t.sim.say("ada", "@bot hello")
    await asyncio.sleep(60)
    await t.join("bot")
    await t.no_turn(t.feed(*old.events))
    await t.turn("ada", "@bot and now?")


async def invites(t: Scenario) -> None:
    """Only an invite with is_direct makes a DM, whose first message may come before the join."""
    first = t.sim.say("ada", "hello", room="dm").events
    first[-1]["unsigned"] = {"membership": "invite"}
    first[1]["origin_server_ts"] += 1000
    await t.feed(*first)
    t.expect_turns(1)
    to_group = {"room_id": t.sim.room("general").id, "content": {"membership": "invite"}}
    await t.feed(first[0] | to_group | {"event_id": "$invite"})
    await t.join("bot")
    await t.no_turn(t.say("ada", "lunch?"))


async def claimed_predecessor(t: Scenario) -> None:
    """Any room can claim to replace another. It counts only with the old room's tombstone."""
    general = await t.turn("ada", "@bot hello")
    create = {"predecessor": {"room_id": t.sim.room("general").id}}
    post = t.sim.say("eve", "hi", room="random")
    await t.feed(_from_eve(t.sim, post, "m.room.create", create, state_key=""))
    other = await t.turn("eve", "@bot hello", room="random")
    expect(other.session_key != general.session_key, "Eve's room took over the other's session.")


async def one_direct_room(t: Scenario) -> None:
    """Each createRoom makes a new room, so two private answers at once must share the call."""
    if hasattr(t.adapter, "reply_mode"):
        asks = Say("ada", "@bot M1"), Say("ada", "@bot M2", room="random", after=0)
        calls = (await t.play(Configure("direct"), *asks)).sim.calls
        made = sum(call.method.endswith("/createRoom") for call in calls)
        expect(made == 1, f"Ada was invited to {made} rooms.")


async def undecrypted(t: Scenario) -> None:
    """A message whose key is missing stays m.room.encrypted, and its sender must be told."""
    post = t.sim.say("ada", "hello", room="dm")
    post.events[-1] |= {"type": "m.room.encrypted", "content": {"session_id": "lost"}}
    await t.no_turn(t.feed(*post.events))
    expect(len(t.sim.sent) == 1, f"The bot posted {len(t.sim.sent)} messages.")


async def redactions(t: Scenario) -> None:
    """Since room version 11 `redacts` is in the content. Before, it was beside it."""
    t.needs("deletions")
    for is_old in (True, False):
        [raw] = t.sim.delete(t.post(await t.say("bob", "my password")))
        del (raw["content"] if is_old else raw)["redacts"]
        await t.feed(raw)
    prompt = (await t.turn("ada", "@bot hello")).prompt
    expect("password" not in prompt, f"The agent saw {prompt!r}.")


async def direct_by_account_data(t: Scenario) -> None:
    """A room from before the bot's first sync is direct if m.direct lists it."""
    await t.feed({"type": "m.direct", "content": {t.ids("ada")[0]: t.ids("random")}})
    await t.turn("ada", "hello", room="random")


async def choice_by_reaction(t: Scenario) -> None:
    """Matrix has no buttons, so people choose with a reaction."""
    t.needs("choices")
    t.inbound.agent = lambda context: context.choice or Payload(text="Go?", choices=["Yes", "No"])
    await t.say("ada", "@bot hello")
    result = await t.react("ada", t.sim.sent[0], "2️⃣")
    expect(result.replies == ["No"], result.summary)


async def pictures_are_pictures(t: Scenario) -> None:
    """Clients show a file as a picture only if it is sent as m.image."""
    t.needs("uploads")
    trial = await t.play(Say("ada", "@bot M1", answer=Answer(file="chart.png")))
    expect("m.image" in [call.body.get("msgtype") for call in trial.sim.calls], "It is a download.")


WORDINGS = (without_fallbacks, with_me, as_a_bare_file)
RARE_WORDINGS = (from_an_older_client, with_a_hidden_link, as_a_place, as_a_poll)
NOTICES = (forged_edit, room_news, name_in_another_room, forged_direct_room, own_new_name)
EXTRAS = (
    backlog,
    invites,
    pictures_are_pictures,
    claimed_predecessor,
    one_direct_room,
    undecrypted,
    redactions,
    direct_by_account_data,
    choice_by_reaction,
)
