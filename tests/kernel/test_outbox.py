"""A crash is staged by copying the store at some moment, and running again from the copy."""

import asyncio
from copy import deepcopy
from functools import partial

import pytest

from kernel import (
    Hooks,
    MemoryStore,
    NotDispatchedError,
    Pacer,
    Part,
    Payload,
    RateLimitedError,
    SqliteStore,
    build_context,
)
from kernel.delivery.outbox import UNKNOWN_SENDS
from kernel.extras.durable import CUT_OFF, OUTBOX
from tests.kernel.support import Chat, event, facts, failure, history, make, raising


class Disk(MemoryStore):
    """Keeps what a crash just after each write, or each send, would leave behind."""

    persistent = True

    def __init__(self):
        super().__init__()
        self.screen, self.moments = {}, []

    def snapshot(self):
        copy = Disk()
        copy._tables, copy._history = deepcopy((self._tables, self._history))
        copy.screen = dict(self.screen)
        self.moments.append(copy)

    async def put(self, table, key, value, wait=True):
        await super().put(table, key, deepcopy(value))
        self.snapshot()


class Words(Chat):
    """Sends each word as a message of its own."""

    durable = True

    def __init__(self, disk, idempotent=False, script=(), **hooks):
        super().__init__(**hooks)
        self.disk, self.idempotent, self.script, self.pacer = disk, idempotent, [*script], Pacer()

    async def post(self, key, text, id=None):
        if self.script and (error := self.script.pop(0)):
            raise error
        screen = self.disk.screen
        if id:
            screen[id] = text
        else:
            id = key if self.idempotent else str(len(screen))
            screen.setdefault(id, text)
        self.disk.snapshot()
        return id

    async def deliver(self, payload, info):
        parts = []
        for n, word in enumerate(payload.text.split()):
            send = partial(self.post, f"{info.key}-{n}", word, None if n else info.preview_id)
            parts.append(Part(word, send, self.idempotent))
        return await self.pacer.send(parts, info)


def shown(disk):
    return list(disk.screen.values())


async def doubts(disk):
    return [send.content for _, send in await disk.items(UNKNOWN_SENDS)]


async def crashes(agent, **options):
    disk = Disk()
    await make(agent, store=disk).run(Words(disk, **options), event("1"))
    assert await disk.items(OUTBOX) == []
    return disk.moments


def in_blocks(context):
    yield Payload(text="a b", kind="block")
    yield "c d"


@pytest.mark.parametrize("agent", [lambda context: "a b c d", in_blocks])
async def test_after_any_crash_an_idempotent_platform_shows_each_part_exactly_once(agent):
    for disk in await crashes(agent, idempotent=True):
        await make(agent, store=disk).run(Words(disk, idempotent=True), event("1"))
        assert shown(disk) == ["a", "b", "c", "d"]
        assert await doubts(disk) == []


@pytest.mark.parametrize("agent", [lambda context: "a b c d", in_blocks])
async def test_after_any_crash_elsewhere_nothing_is_doubled_and_any_gap_is_reported(agent):
    gaps = 0
    for disk in await crashes(agent, script=[None, RateLimitedError(30)]):
        result = await make(agent, store=disk).run(Words(disk), event("1"))
        unsure = await doubts(disk)
        assert shown(disk) == sorted(set(shown(disk)))
        assert set(shown(disk)) | set(unsure) == set("abcd")
        assert len(unsure) == [each.outcome for each in result.deliveries].count("unknown") <= 1
        gaps += len(shown(disk)) < 4
    assert gaps == 5  # Just before each of five attempts; not during the wait between two.


async def test_a_stored_reply_goes_on_without_the_agent_or_the_hooks():
    disk = next(disk for disk in await crashes(lambda _: "a b") if shown(disk) == ["a"])
    again = make(raising(AssertionError()), store=disk, hooks=Hooks(message_sending=lambda *_: "x"))
    await again.run(Words(disk), event("1"))
    assert shown(disk) == ["a", "b"]


async def test_a_stream_that_comes_out_differently_is_sent_whole_below_a_mark():
    moments = await crashes(in_blocks, idempotent=True)
    disk = next(disk for disk in moments if shown(disk) == ["a", "b"])
    await make(lambda _: "x y", store=disk).run(Words(disk, idempotent=True), event("1"))
    assert shown(disk) == ["a", "b", *CUT_OFF.format("a b").split(), "x", "y"]


class Drafts(Words):
    preview_minimum = 0

    def preview(self, text, info):
        return self.post(f"{info.key}-draft", text, info.preview_id)


@pytest.mark.parametrize("pieces", [["ab"], ["a", "b"]])
async def test_a_draft_in_flight_at_a_crash_is_listed_and_doubles_no_reply(pieces):
    drafting, first = partial(Drafts, preview_interval=0), Disk()
    await make(lambda _: iter(pieces), store=first).run(drafting(first), event("1"))
    for disk in first.moments:
        await make(lambda _: iter(pieces), store=disk).run(drafting(disk), event("1"))
        listed = await doubts(disk)
        assert shown(disk).count("ab") == 1 or (shown(disk), listed) == ([], ["ab"])
        assert set(shown(disk)) - {"ab"} <= set(listed)


async def test_a_draft_from_before_a_crash_is_finished_in_place():
    drafting = partial(Drafts, idempotent=True, preview_interval=0)

    def agent(context):
        yield from ("a", "b", Payload(text="c", kind="tool"), "d", "e")

    first = Disk()
    await make(agent, store=first).run(drafting(first), event("1"))
    for disk in first.moments:
        await make(agent, store=disk).run(drafting(disk), event("1"))
        assert shown(disk) == ["ab", "c", "de"]


async def test_a_reply_that_failed_half_way_resumes_on_redelivery():
    disk = Disk()
    inbound, words = make(store=disk), Words(disk, script=[None, NotDispatchedError()])
    result = await failure(inbound.run(words, event("1", "@bot b c")))
    assert (result.deliveries[0].outcome, result.retryable) == ("partial", True)
    await inbound.run(words, event("1", "@bot b c"))
    assert shown(disk) == ["@bot", "b", "c"]


async def test_a_timeout_is_kept_for_the_operator_and_not_tried_again():
    disk = Disk()
    result = await failure(
        make(store=disk).run(Words(disk, script=[OSError()]), event("1", "@bot"))
    )
    assert (result.retryable, await doubts(disk)) == (False, ["@bot"])


async def test_a_resumed_reply_leaves_history_that_the_agent_never_saw():
    disk = Disk()
    inbound, words = make(store=disk), Words(disk, script=[NotDispatchedError()])
    await inbound.run(words, event("1", "before"))
    await failure(inbound.run(words, event("2")))
    await inbound.run(words, event("3", "after"))
    await inbound.run(words, event("2"))
    assert history(await inbound.run(words, event("4"))) == ["after"]


async def test_a_delivery_without_a_pacer_is_one_part_and_reports_message_sent(tmp_path):
    entered, told = asyncio.Event(), []

    async def hang(payload, info):
        entered.set()
        await asyncio.Event().wait()

    async with SqliteStore(tmp_path / "state.db") as store:
        run = asyncio.create_task(
            make(store=store).run(Chat(durable=True, deliver=hang), event("1"))
        )
        await entered.wait()
        run.cancel()
        await asyncio.wait([run])
    async with SqliteStore(tmp_path / "state.db") as store:
        chat, hooks = Chat(durable=True), Hooks(message_sent=lambda s, _: told.append(s.outcome))
        for id in "12":
            await make(store=store, hooks=hooks).run(chat, event(id, f"@bot {id}"))
        assert (chat.sent, told, await doubts(store)) == (
            ["@bot 2"],
            ["unknown", "sent"],
            ["@bot hi"],
        )


async def test_without_opting_in_there_is_no_outbox():
    disk = Disk()
    await make(store=disk).run(Words(disk, durable=False), event("1"))
    assert not any(moment._tables[OUTBOX.name] for moment in disk.moments)
    assert shown(disk) == ["@bot", "hi"]


async def test_a_part_that_cannot_be_noted_is_not_sent():
    disk = Disk()

    async def put(table, key, value, wait=True):
        if table is OUTBOX:
            raise OSError("disk full")

    disk.put = put
    result = await failure(make(store=disk).run(Words(disk), event("1")))
    assert (result.deliveries[0].outcome, result.retryable, shown(disk)) == ("not_sent", True, [])


async def test_half_an_emoji_costs_no_reply_and_two_halves_are_one(tmp_path):
    async with SqliteStore(tmp_path / "state.db") as store:
        inbound = make(lambda _: iter(["rain \ud83c", "\udf27 \ud83c"]), store=store)
        result = await inbound.run(Chat(durable=True), event("1"))
    assert result.replies == ["rain \U0001f327 \ufffd"]


async def test_an_assembled_reply_is_durable_too():
    disk, context = Disk(), build_context(facts("a b c"))
    words = Words(disk, script=[None, TimeoutError()])
    result = await failure(make(store=disk).dispatch_reply(context, words))
    assert result.retryable and await doubts(disk) == ["b"]
    await make(raising(AssertionError()), store=disk).dispatch_reply(context, words)
    assert shown(disk) == ["a", "c"] and await disk.items(OUTBOX) == []


async def test_an_assembled_reply_keeps_its_key_while_it_is_resumed_and_not_after():
    context, first = build_context(facts("a b", message_id="1")), Disk()
    await make(store=first).dispatch_reply(context, Words(first, idempotent=True))
    for disk in first.moments:
        await make(store=disk).dispatch_reply(context, Words(disk, idempotent=True))
        assert shown(disk) == ["a", "b"]
    await make(store=first).dispatch_reply(context, Words(first, idempotent=True))
    assert shown(first) == ["a", "b", "a", "b"]


@pytest.mark.parametrize(
    ("idempotent", "downtime", "is_repeated"),
    [(True, 100, True), (True, 130, False), (3600, 3500, True), (3600, 3700, False)],
)
async def test_a_part_in_flight_is_repeated_only_while_its_key_is_honoured(
    idempotent, downtime, is_repeated
):
    moments = await crashes(lambda _: "a", idempotent=idempotent)
    disk = next(each for each in moments if each.screen)
    disk.screen = {"a key that the platform has forgotten": "a"}
    inbound = make(store=disk)
    await inbound.clock.sleep(downtime)
    await inbound.run(Words(disk, idempotent), event("1"))
    assert (shown(disk), await doubts(disk)) == (
        (["a", "a"], []) if is_repeated else (["a"], ["a"])
    )


async def test_a_long_rate_limit_after_a_timeout_does_not_outlast_the_key():
    disk = Disk()
    inbound = make(lambda _: "a", store=disk)
    chat = Words(disk, idempotent=True, script=[TimeoutError(), RateLimitedError(600)])
    await failure(inbound.run(chat, event("1")))
    await inbound.run(chat, event("1"))
    assert shown(disk) == [] and await doubts(disk) == ["a"]


async def test_a_draft_in_flight_is_not_posted_again_once_its_key_is_forgotten():
    drafting = partial(Drafts, idempotent=True, preview_interval=0)
    first = Disk()
    await make(lambda _: iter(["a", "b"]), store=first).run(drafting(first), event("1"))
    disk = next(each for each in first.moments if each.screen)
    inbound = make(lambda _: "x", store=disk)
    await inbound.clock.sleep(600)
    await inbound.run(drafting(disk), event("1"))
    assert await doubts(disk) == ["a"]
