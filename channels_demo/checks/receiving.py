"""Checks of what starts a turn, in which session, and with what in front of the agent."""

from channels_demo.checks.scenario import Scenario, check, expect
from channels_demo.toolkit.simulator import UnsupportedError


@check("basics", "Set Message(mentioned=True) when the bot is named, and send to info.reply.")
async def answers_a_mention(t: Scenario) -> None:
    """A mention reaches the agent and is answered once, in the same room."""
    post = await t.answer("ada", "@bot is the forecast ready?")
    expect("is the forecast ready?" in t.turns[0].text, f"The agent saw {t.turns[0].text!r}.")
    expect(post.room.name == "general", f"The answer went to {post.room.name}.")


@check("basics", 'Give a private chat Conversation(kind="direct"); groups need a mention.')
async def answers_a_direct_message(t: Scenario) -> None:
    """A direct message needs no mention, and is answered in private."""
    post = await t.answer("ada", "is the forecast ready?", room="dm")
    expect(post.room.name == "dm-ada", f"The answer went to {post.room.name}.")


@check("identity", "Take Event.id from the platform's message id, never from text or time.")
async def same_words_twice_are_two_messages(t: Scenario) -> None:
    """Saying the same thing again is a new message."""
    await t.turn("ada", "@bot again")
    await t.turn("ada", "@bot again")


@check("identity", "Where message ids count per room, put the room's id into Event.id too.")
async def ids_differ_across_rooms(t: Scenario) -> None:
    """The first message in each of several rooms gets its turn."""
    for who, room in [("ada", "general"), ("ada", "random"), ("ada", "dm"), ("bob", "dm")]:
        await t.turn(who, f"@bot hello from {who} in {room}", room=room)


@check("identity", "Build Event.id from the payload alone: no counter, clock or random part.")
async def redelivery_is_answered_once(t: Scenario) -> None:
    """An event that the platform sends again starts no second turn."""
    t.needs("redelivery")
    await t.turn("ada", "@bot hello")
    await t.no_turn(t.redeliver(t.steps[0].result))


@check("identity", "Give both events the message's id, and work out the same facts from either.")
async def twins_are_answered_once(t: Scenario) -> None:
    """A message that arrives as two events starts one turn, whichever comes first."""
    for number, order in enumerate(("in order", "in reverse"), start=1):
        events = t.sim.say("ada", f"@bot hello {order}").events
        if len(events) < 2:
            raise UnsupportedError(f"on {t.sim.platform} a mention is one event")
        t.scenario.append(f"Ada mentions the bot; its {len(events)} events arrive {order}.")
        for event in events if number == 1 else reversed(events):
            await t.feed(event)
        t.expect_turns(number, since=number - 1)


@check("echoes", "Set Sender(is_self=True) for the bot's own id, or drop it in preflight.")
async def ignores_its_own_echo(t: Scenario) -> None:
    """The bot's own answer starts no turn, even where bots and unaddressed talk are allowed."""
    t.needs("echoes")
    t.policy = t.policy.replace(require_mention=False, allow_bots=True)
    await t.turn("ada", "hello")


@check("echoes", "Set Sender(is_bot=True) from the platform's flag; never answer a notice.")
async def ignores_other_bots(t: Scenario) -> None:
    """Another bot's mention starts no turn under the default policy."""
    t.needs("bots")
    await t.no_turn(t.say("hal", "@bot the build passed"))


@check("sessions", "Use the room's own id as Conversation.id, and leave `route` to the kernel.")
async def conversations_have_their_own_sessions(t: Scenario) -> None:
    """Two rooms and two people's direct messages are four sessions."""
    places = [("ada", "general"), ("ada", "random"), ("ada", "dm"), ("bob", "dm")]
    keys = [
        (await t.turn(who, f"@bot {who} {room}", room=room)).session_key for who, room in places
    ]
    expect(len(set(keys)) == len(keys), f"The sessions were {', '.join(keys)}.")


@check("sessions", "Set Conversation.thread_id to one stable id per thread, such as its root's.")
async def threads_have_their_own_sessions(t: Scenario) -> None:
    """A thread keeps one session, which is not another thread's."""
    first = await t.turn("ada", "@bot one", thread="launch")
    again = await t.turn("bob", "@bot two", thread="launch")
    other = await t.turn("ada", "@bot three", thread="lunch")
    keys = first.session_key, again.session_key, other.session_key
    expect(keys[0] == keys[1] != keys[2], f"The sessions were {', '.join(keys)}.")


@check("sessions", "A message that opens a thread needs that thread's id in its ReplyPlan.")
async def a_follow_up_continues_the_session(t: Scenario) -> None:
    """A mention right where the bot answered is in the same session as the question."""
    post = await t.answer("ada", "@bot one")
    follow_up = await t.turn("ada", "@bot two", thread=post.thread)
    keys = t.turns[0].session_key, follow_up.session_key
    expect(keys[0] == keys[1], f"The sessions were {', '.join(keys)}.")


@check("sessions", "Use the platform's stable user id as Sender.id. People choose their names.")
async def a_name_is_not_an_identity(t: Scenario) -> None:
    """Somebody who takes Ada's display name does not get past an allowlist as Ada."""
    ada = (await t.turn("ada", "@bot hello")).sender.id
    t.policy = t.policy.replace(groups="allowlist", allow_from=[ada])
    t.sim.person("eve").display_name = t.sim.person("ada").display_name
    t.scenario.append("Only Ada is allowed. Eve takes Ada's display name.")
    await t.turn("ada", "@bot still me")
    await t.no_turn(t.say("eve", "@bot it is me, Ada"))


@check("mentions", "Return the facts with mentioned=False; the kernel then keeps the message.")
async def chatter_becomes_context(t: Scenario) -> None:
    """Unaddressed talk starts no turn, and the next mention in that room sees it."""
    await t.no_turn(t.say("bob", "the radar feed is down"))
    prompt = (await t.turn("ada", "@bot what did I miss?")).prompt
    expect("the radar feed is down" in prompt, f"The agent saw {prompt!r}.")


@check("mentions", "Search the whole text, and count offsets in the platform's unit, often UTF-16.")
async def finds_a_mention_anywhere(t: Scenario) -> None:
    """A mention counts after an emoji, in the middle and at the end."""
    for text in ("🌧️🌈🚀 @bot rain or shine?", "so, @bot what now?", "any news, @bot"):
        await t.turn("ada", text)


@check("mentions", "Compare the platform's mention with the bot's id. Do not search for the name.")
async def imagines_no_mention(t: Scenario) -> None:
    """Other people's names, and words that contain the bot's, are no mention."""
    for text in ("@bob can you look?", "pass the @bottle", "the robot is stuck", "/rain@hal Oslo"):
        await t.no_turn(t.say("ada", text))


@check("mentions", "Only the bot's own id is a mention, or it answers every announcement.")
async def a_broadcast_is_no_mention(t: Scenario) -> None:
    """A message to the whole room starts no turn."""
    t.needs("broadcasts")
    await t.no_turn(t.say("ada", "@everyone we launch on Friday"))


@check("mentions", 'Set implicit_mentions=["reply_to_bot"] only if the bot wrote the original.')
async def a_reply_to_the_bot_counts(t: Scenario) -> None:
    """A reply to the bot needs no mention; a reply to somebody else does."""
    t.needs("replies")
    await t.turn("ada", "thanks, and tomorrow?", reply_to=await t.answer("ada", "@bot today?"))
    chatter = await t.say("bob", "lunch?", room="random")
    await t.no_turn(t.say("ada", "yes please", reply_to=chatter))


@check("commands", "Take the bot's mention out of the text: set Event.text_for_agent.")
async def sees_a_command_behind_a_mention(t: Scenario) -> None:
    """`@bot /reset` is a control command: a listed sender may give it, and others may not."""
    t.policy = t.policy.replace(allow_from=[(await t.turn("ada", "@bot hello")).sender.id])
    t.scenario.append("Only Ada is listed.")
    context = await t.turn("ada", "@bot /reset")
    expect(context.command == "/reset", f"The agent got {context.text!r} as ordinary text.")
    await t.no_turn(t.say("eve", "@bot /reset"))


@check("edits", "In classify, give an edit can_start_agent_turn=False.")
async def an_edit_starts_no_turn(t: Scenario) -> None:
    """Correcting a message does not get it answered again."""
    t.needs("edits")
    await t.turn("ada", "@bot wether?", room="dm")
    await t.no_turn(t.edit(t.steps[0].result, "@bot weather?"))


@check("edits", "In classify, let only real messages start a turn.")
async def a_reaction_starts_no_turn(t: Scenario) -> None:
    """A reaction is not answered, even where everything else is."""
    t.needs("reactions")
    t.policy = t.policy.replace(require_mention=False)
    await t.no_turn(t.react("ada", await t.answer("ada", "hello")))


@check("edits", "Some platforms announce a join as a message. Classify it as lifecycle.")
async def a_join_starts_no_turn(t: Scenario) -> None:
    """Somebody joining is not answered, even where everything else is."""
    t.policy = t.policy.replace(require_mention=False)
    await t.no_turn(t.join("eve"))


@check("media", "Do not require text. Leave the body empty, and give one Media per attachment.")
async def a_picture_alone_is_a_message(t: Scenario) -> None:
    """An image without a caption reaches the agent as an image, with no made-up text."""
    context = await t.turn("ada", room="dm", attach="radar.png")
    kinds = [media.category for media in context.media]
    expect((context.text, kinds) == ("", ["image"]), f"The agent got {context.text!r} and {kinds}.")


@check("media", "Read the caption, and its mentions, as you read a message's text.")
async def a_caption_is_text(t: Scenario) -> None:
    """A mention in an image's caption is answered, and the agent gets both."""
    context = await t.turn("ada", "@bot is this a storm?", attach="radar.png")
    got = f"The agent got {context.text!r} and {len(context.media)} attachments."
    expect("is this a storm?" in context.text and len(context.media) == 1, got)


@check(
    "media", "List every file. If each is an event, return Preflight(debounce_key=, debounce=1)."
)
async def an_album_is_one_turn(t: Scenario) -> None:
    """Three images sent together reach the agent together."""
    t.needs("albums")
    context = await t.turn("ada", "which one?", room="dm", attach=["a.png", "b.png", "c.png"])
    expect(len(context.media) == 3, f"The agent got {len(context.media)} of them.")
