"""Slack's quirks."""

import re
from typing import TYPE_CHECKING, Any, cast

from channels_demo.checks.scenario import Scenario, expect
from channels_demo.checks.texts import LINK
from channels_demo.toolkit.scene import Json, Post
from channels_demo.toolkit.simulator import Simulator

if TYPE_CHECKING:  # Checking another platform need not load Slack.
    from channels_demo.slack import SlackSimulator


def also_in_the_channel(raw: Json) -> None:
    """A reply that is also sent to the channel has the subtype thread_broadcast."""
    if "thread_ts" in raw["event"]:
        raw["event"]["subtype"] = "thread_broadcast"


def with_me(raw: Json) -> None:
    """A message that is written with /me has the subtype me_message."""
    raw["event"].setdefault("subtype", "me_message")


def as_a_root(raw: Json) -> None:
    """A message that has replies names itself as thread_ts."""
    raw["event"].setdefault("thread_ts", raw["event"]["ts"])


def with_labels(raw: Json) -> None:
    """A mention or a link may carry a label, behind a bar."""
    event = raw["event"]
    event["text"] = event["text"].replace("BOT>", "BOT|bot>").replace(LINK, f"{LINK}|the map")


def in_blocks_alone(raw: Json) -> None:
    """A message's text may be empty, with its words in its blocks."""
    raw["event"]["text"] = ""


def in_a_card(raw: Json) -> None:
    """An app puts words into an attachment."""
    event = raw["event"]
    event["text"], words = re.split(r"(?=\bM\d)|$", event["text"], maxsplit=1)
    event["attachments"] = [*event.get("attachments", ()), {"title": words}]
    event.pop("blocks", None)


def through_an_app(raw: Json) -> None:
    """A person's post through an app has a bot_id too, and users.info tells that it is no bot's."""
    event = raw["event"]
    event |= {"bot_id": "B0RELAY", "app_id": "A0RELAY", "bot_profile": {"name": "Relay"}}
    del event["user_profile"]


def in_a_shared_channel(raw: Json) -> None:
    """In Slack Connect, team_id may be the other side's, and a file is only an id."""
    raw["team_id"] = "T0PARTNER"
    files = raw["event"].get("files", ())
    raw["event"]["files"] = [{"id": each["id"], "file_access": "check_file_info"} for each in files]


def link_preview(sim: Simulator, post: Post) -> list[Json]:
    """A link's preview comes as message_changed, and its words are not the sender's."""
    before = post.events[0]["event"]
    after = before | {"attachments": [{"from_url": LINK, "title": "E9", "text": "E9"}]}
    return [_about(sim, post, subtype="message_changed", message=after, previous_message=before)]


def pin(sim: Simulator, post: Post) -> list[Json]:
    """A pin is announced as a message with a subtype."""
    return [_about(sim, post, subtype="pinned_item", user=post.author.id, text="pinned a message")]


def new_topic(sim: Simulator, post: Post) -> list[Json]:
    """A new topic is announced as a message with a subtype, and may name the bot."""
    text = f"set the topic: ask <@{sim.bot.id}>"
    return [_about(sim, post, subtype="channel_topic", user=post.author.id, text=text)]


def webhook(sim: Simulator, post: Post) -> list[Json]:
    """A webhook's post has a bot_id and no user."""
    return [_about(sim, post, subtype="bot_message", bot_id="B0HOOK", text=f"<@{sim.bot.id}> up")]


def _about(sim: Simulator, post: Post, **fields: Any) -> Json:
    ts = sim.post_id(post.room)
    event = {"type": "message", "channel": post.room.id, "ts": ts} | fields
    envelope: Json = post.events[0]
    return envelope | {"event_id": f"Ev{ts}", "event": event}


async def slash_command(t: Scenario) -> None:
    """The room never sees a slash command, so each gets a private answer."""
    slash = {"command": "/ask", "text": "rain?", "user_id": t.sim.person("ada").id}
    for trigger in ("1.1", "1.2"):
        await t.feed(slash | {"channel_id": t.sim.room("general").id, "trigger_id": trigger})
    t.expect_turns(2)
    expect("rain?" in t.turns[0].text, f"The agent saw {t.turns[0].text!r}.")
    expect([post.room.name for post in t.sim.sent] == ["dm-ada"] * 2, f"It posted {t.sim.sent}.")


async def mention_without_files(t: Scenario) -> None:
    """An app_mention may come first and lack the message's files, which must then be fetched."""
    t.needs("files")
    _slack(t).mentions_lack_files = True
    message, mention = t.sim.say("ada", "@bot look", attach="radar.png").events
    await t.feed(mention, message)
    expect([len(turn.media) for turn in t.turns] == [1], "The agent did not get the one file.")


async def short_pages(t: Scenario) -> None:
    """Some apps get a thread in pages of 15, each of which repeats its first message."""
    t.needs("threads", "thread history")
    _slack(t).page_size = 15
    for number in range(20):
        t.sim.say("eve", f"reply {number}.", thread="launch")
    prompt = (await t.turn("ada", "@bot well?", thread="launch")).prompt
    expect(prompt.count("launch") == prompt.count("reply 19.") == 1, f"The agent saw {prompt!r}.")


async def links_are_not_fetched(t: Scenario) -> None:
    """Slack fetches every address in a post, unless unfurl_links and unfurl_media are false."""
    t.will_reply(LINK)
    await t.answer("ada", "@bot where?")
    is_wanted = getattr(t.adapter, "link_previews", False)
    expect(is_wanted or not _slack(t).unfurled, "Slack fetched the agent's link.")


def _slack(t: Scenario) -> "SlackSimulator":
    return cast("SlackSimulator", t.sim)


WORDINGS = (also_in_the_channel, with_me)
RARE_WORDINGS = (
    as_a_root,
    with_labels,
    in_blocks_alone,
    in_a_card,
    through_an_app,
    in_a_shared_channel,
)
NOTICES = (link_preview, pin, new_topic, webhook)
EXTRAS = (slash_command, mention_without_files, short_pages, links_are_not_fetched)
