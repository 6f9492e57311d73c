import pytest

from kernel import Hooks, NotDispatchedError, Payload, ReplyPlan, Routing
from tests.kernel.support import Chat, event, failure, make, raising
from tests.kernel.test_outbox import Disk, Words, shown


async def session(inbound, **more):
    return (await inbound.run(Chat(channel="chat"), event("1", **more))).session_key


@pytest.mark.parametrize(
    ("plan", "sent_to"),
    [
        (ReplyPlan(to="general", message_thread_id="t"),) * 2,
        (ReplyPlan(to="general", reply_to_id="1"), ReplyPlan(to="general")),
    ],
)
async def test_send_reaches_the_last_route_through_the_hooks(plan, sent_to, store):
    inbound = make(store=store, hooks=Hooks(message_sending=lambda text, _: text.upper()))
    key = await session(inbound, reply=plan)
    calls = []
    chat = Chat(deliver=lambda payload, info: calls.append((payload.text, info.reply)))
    for _ in range(2):
        assert (await inbound.send(chat, key, "stand-up")).replies == ["STAND-UP"]
    assert calls == [("STAND-UP", sent_to)] * 2
    assert (await inbound.sessions.get(key)).turns == 1


async def test_an_unknown_session_or_another_bots_is_refused():
    inbound = make()
    key = await session(inbound)
    with pytest.raises(LookupError, match="nobody has written in session 'nope'"):
        await inbound.send(Chat(), "nope", "hi")
    with pytest.raises(LookupError, match="last on chat:default"):
        await inbound.send(Chat(account="other"), key, "hi")


async def test_in_a_shared_session_it_goes_to_the_owner_whoever_wrote_last():
    inbound = make(routing=Routing(dm_scope="shared"))
    key = await session(inbound, room="ada")
    await inbound.run(Chat(), event("2", who="eve", room="eve"))
    context = (await inbound.send(Chat(), key, "private")).context
    assert (context.reply.to, context.conversation.id, context.sender.id) == ("ada",) * 3


async def test_an_agent_can_send_to_its_own_session():
    async def agent(context):
        await inbound.send(chat, context.session_key, "working")
        return "done"

    chat = Chat()
    inbound = make(agent)
    await inbound.run(chat, event("1"))
    assert chat.sent == ["working", "done"]


async def test_its_choices_are_for_whoever_wrote_last():
    inbound = make()
    key = await session(inbound)
    await inbound.send(Chat(), key, Payload(text="Coming?", choices=["Yes", "No"]))
    assert (await inbound.run(Chat(), event("2", "yes", who="bob"))).context is None
    assert (await inbound.run(Chat(), event("3", "yes"))).context.choice == "Yes"


async def test_a_key_makes_a_repeat_safe():
    inbound = make()
    key = await session(inbound)
    down = Chat(deliver=raising(NotDispatchedError()))
    assert (await failure(inbound.send(down, key, "hi", key="k"))).retryable
    chat = Chat()
    await inbound.send(chat, key, "hi", key="k")
    assert (await inbound.send(chat, key, "hi", key="k")).admission.reason == "duplicate"
    assert chat.sent == ["hi"]


async def test_after_any_crash_a_repeat_with_its_key_shows_each_part_once():
    disk = Disk()
    inbound = make(store=disk)
    key = await session(inbound)
    disk.moments.clear()
    await inbound.send(Words(disk, True, channel="chat"), key, "a b c", key="k")
    for moment in disk.moments:
        await make(store=moment).send(Words(moment, True, channel="chat"), key, "a b c", key="k")
        assert shown(moment) == ["a", "b", "c"]
