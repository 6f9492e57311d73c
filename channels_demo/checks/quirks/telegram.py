"""Telegram's quirks."""

from typing import Any

from channels_demo.checks.scenario import Scenario, expect
from channels_demo.checks.story import Answer, Say
from channels_demo.checks.texts import LINK
from channels_demo.toolkit.scene import Json, Post
from channels_demo.toolkit.simulator import Simulator

_CHANNEL = {"id": -1009, "type": "channel", "title": "News"}


def in_capitals(raw: Json) -> None:
    """A username is the same in any letter case."""
    if text := raw["message"].get("text"):
        raw["message"]["text"] = text.replace("@bot", "@Bot")


def in_bold(raw: Json) -> None:
    """A mention need not be the first entity, and may lie inside another."""
    message = raw["message"]
    if text := message.get("text"):
        bold = {"type": "bold", "offset": 0, "length": len(text)}
        message["entities"] = [bold, *message.get("entities", ())]


def without_a_username(raw: Json) -> None:
    """A person need not have a username."""
    del raw["message"]["from"]["username"]


def as_a_voice_note(raw: Json) -> None:
    """What a person records comes as `voice`, not as `audio`."""
    if audio := raw["message"].pop("audio", None):
        raw["message"]["voice"] = {"file_id": audio["file_id"], "mime_type": "audio/ogg"}


def uncompressed(raw: Json) -> None:
    """A picture that is sent without compression is a document with an image's type."""
    if sizes := raw["message"].pop("photo", None):
        raw["message"]["document"] = {"file_id": sizes[-1]["file_id"], "mime_type": "image/png"}


def as_a_video_note(raw: Json) -> None:
    """A round video comes as `video_note`, with no type."""
    if video := raw["message"].pop("video", None):
        raw["message"]["video_note"] = {"file_id": video["file_id"]}


def mentioned_by_id(raw: Json) -> None:
    """A text_mention names somebody by id, whatever its words are."""
    message = raw["message"]
    if message.get("text", "").startswith("@bot"):
        message["text"] = message["text"].replace("@bot", "Buoy", 1)
        message["entities"][0] |= {"type": "text_mention", "user": {"id": 5000, "is_bot": True}}


def with_a_hidden_link(raw: Json) -> None:
    """The address of a text_link is in its entity, and not in the text."""
    message = raw["message"]
    if (offset := message.get("text", "").find(LINK)) >= 0:
        message["text"] = message["text"].replace(LINK, "here")
        link = {"type": "text_link", "offset": offset, "length": 4, "url": LINK}
        message["entities"] = [*message.get("entities", ()), link]


def as_a_poll(raw: Json) -> None:
    """A poll has no text: its words are its question and its options."""
    message = raw["message"]
    if "text" in message and "entities" not in message:
        first, _, rest = message.pop("text").partition(" ")
        message["poll"] = {"question": first, "options": [{"text": rest}]}


def as_a_venue(raw: Json) -> None:
    """A venue has no text, and comes with a `location` beside it."""
    message = raw["message"]
    if "text" in message and "entities" not in message:
        message["location"] = {"latitude": 59.9, "longitude": 10.7}
        message["venue"] = {"title": message.pop("text"), "location": message["location"]}


def service_messages(sim: Simulator, post: Post) -> list[Json]:
    """A pin, a new title and the like come as messages, with a sender and no text."""
    message = post.events[0]["message"]
    news = {
        "pinned_message": message,
        "new_chat_title": "Storms",
        "left_chat_member": {"id": 9, "is_bot": False, "first_name": "Zed"},
        "message_auto_delete_timer_changed": {"message_auto_delete_time": 86_400},
        "video_chat_started": {},
    }
    envelope = {key: message[key] for key in ("from", "chat", "date")}
    return [
        _update(sim, message=envelope | {"message_id": int(sim.post_id(post.room)), key: value})
        for key, value in news.items()
    ]


def edit_of_nothing(sim: Simulator, post: Post) -> list[Json]:
    """An edited_message may come with the text unchanged, as when somebody reacts."""
    return [_update(sim, edited_message=post.events[0]["message"] | {"edit_date": int(post.time)})]


def _update(sim: Simulator, **content: Any) -> Json:
    return {"update_id": next(sim.serial), **content}


async def commands_name_their_bot(t: Scenario) -> None:
    """In a group, a command may end in the name of the bot that it is for."""
    answer = await t.answer("ada", "@bot hello")
    context = await t.turn("ada", "/forecast@bot Oslo")
    expect(context.text == "/forecast Oslo", f"The agent saw {context.text!r}.")
    await t.no_turn(t.say("ada", "/forecast@otherbot"))
    if "replies" in t.can:
        await t.no_turn(t.say("ada", "/warn@otherbot", reply_to=answer))


async def anonymous_admin(t: Scenario) -> None:
    """An anonymous admin is the `sender_chat`. Their `from` is a bot that all of them share."""
    [raw] = t.sim.say("ada", "@bot hello").events
    message = raw["message"]
    stand_in = {"id": 1087968824, "is_bot": True, "first_name": "Group"}
    message |= {"from": stand_in, "sender_chat": message["chat"]}
    await t.feed(raw)
    senders = [turn.sender.id for turn in t.turns]
    expect(senders == [str(message["chat"]["id"])], f"The agent heard from {senders}.")


async def channel_post_and_its_copy(t: Scenario) -> None:
    """A channel's post is copied into its linked group, and the two are one message."""
    t.sim.accept_any = True
    [copy] = t.sim.say("ada", "@bot hello").events
    message = copy["message"]
    message |= {"sender_chat": _CHANNEL, "from": {"id": 777000, "first_name": "Telegram"}}
    post = {key: value for key, value in message.items() if key != "from"} | {"chat": _CHANNEL}
    origin = {"chat": _CHANNEL, "message_id": post["message_id"], "date": post["date"]}
    message |= {"is_automatic_forward": True, "forward_origin": origin | {"type": "channel"}}
    t.policy = t.policy.replace(require_mention=False)
    original = _update(t.sim, channel_post=post)
    for event in (original, original, copy):
        await t.feed(event)
    t.expect_turns(1)


async def quote_of_a_part(t: Scenario) -> None:
    """A reply's `quote` holds the words that the person picked out."""
    t.needs("replies")
    [raw] = t.sim.say("ada", "@bot why?", reply_to=t.sim.say("bob", "sun, then hail")).events
    raw["message"]["quote"] = {"text": "hail", "position": 10}
    await t.feed(raw)
    t.expect_turns(1)
    prompt = t.turns[0].prompt
    expect("hail" in prompt and "sun" not in prompt, f"The agent saw {prompt!r}.")


async def other_origins(t: Scenario) -> None:
    """A forward may be from a channel, or from somebody who hides their account."""
    t.needs("forwards")
    for origin in ({"chat": _CHANNEL}, {"sender_user_name": "News"}):
        [raw] = t.sim.say("ada", "hail", room="dm").events
        raw["message"]["forward_origin"] = origin | {"date": 1}
        await t.feed(raw)
    expect(sum("News" in turn.prompt for turn in t.turns) == 2, "An origin was not named.")


async def sticker(t: Scenario) -> None:
    """A sticker is a message with no text."""
    [raw] = t.sim.say("ada", "hi", room="dm").events
    del raw["message"]["text"]
    raw["message"]["sticker"] = {"file_id": "sticker", "emoji": "🌈"}
    await t.feed(raw)
    expect([len(turn.media) for turn in t.turns] == [1], "The agent did not get the sticker.")


async def moved_during_the_turn(t: Scenario) -> None:
    """A send to a group that has become a supergroup is refused, with the new id."""
    events = t.sim.say("ada", "@bot hello", room="random").events
    t.sim.move("random")
    await t.feed(*events)
    expect(len(t.sim.sent) == 1, f"The bot posted {len(t.sim.sent)} messages.")


async def pictures_are_pictures(t: Scenario) -> None:
    """Clients show a file as a picture only if it is sent with sendPhoto."""
    t.needs("uploads")
    trial = await t.play(Say("ada", "@bot M1", answer=Answer(file="chart.png")))
    expect("sendPhoto" in [call.method for call in trial.sim.calls], "It is a download.")


WORDINGS = (in_capitals, in_bold, without_a_username, as_a_voice_note, uncompressed)
RARE_WORDINGS = (as_a_video_note, mentioned_by_id, with_a_hidden_link, as_a_poll, as_a_venue)
NOTICES = (service_messages, edit_of_nothing)
EXTRAS = (
    commands_name_their_bot,
    anonymous_admin,
    channel_post_and_its_copy,
    quote_of_a_part,
    other_origins,
    sticker,
    pictures_are_pictures,
    moved_during_the_turn,
)
