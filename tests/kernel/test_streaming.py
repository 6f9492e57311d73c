"""Blocks, the live preview and the typing indicator."""

import asyncio
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from channels_demo.toolkit.clock import START, SimClock, settle
from kernel import Hooks, InboundError, NotDispatchedError, Payload
from kernel.extras.blocks import Blocks
from tests.kernel.support import Chat, Held, event, failure, make, raising

PARAGRAPH = "word " * 320 + "end."
FENCE = f"````py\n{PARAGRAPH}\n\n```\n\ncode\n````"


def streaming(*items, gap=0.5, **options):
    """A kernel whose agent yields, or raises, an item every `gap` seconds."""
    clock = SimClock()

    async def agent(context):
        for item in items:
            await clock.sleep(gap)
            if isinstance(item, Exception):
                raise item
            yield item

    return make(agent, clock=clock, **options)


class Screen(Chat):
    preview_minimum = 0

    def __init__(self, **hooks):
        super().__init__(**hooks)
        self.calls, self.typed = [], []

    def preview(self, text, info):
        self.calls.append(("preview", text, info.preview_id))
        return info.preview_id or f"draft{info.index}"

    def deliver(self, payload, info):
        self.calls.append((payload.kind, payload.text, info.preview_id))

    def typing(self, on, info):
        self.typed.append((on, info.clock.now() - START))


@given(st.lists(st.integers(0, 7000)))
def test_blocks_end_between_paragraphs_and_outside_code_however_the_text_arrives(cuts):
    expected = [PARAGRAPH, FENCE, f"- {PARAGRAPH}\n\n  continued", "short\n\nshorter"]
    text, blocks, cuts = "\n\n".join(expected), Blocks(), sorted(cuts)
    fragments = (text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    assert [block for each in fragments for block in blocks.add(each)] + [
        blocks.flush()
    ] == expected


async def test_payloads_leave_in_order_and_each_block_replaces_its_own_draft():
    screen = Screen(preview_interval=0)
    await streaming("a", Payload(text="t", kind="tool"), "b", "c").run(screen, event("1"))
    assert screen.calls == [
        ("preview", "a", None),
        ("block", "a", "draft0"),
        ("tool", "t", None),
        ("preview", "b", None),
        ("preview", "bc", "draft2"),
        ("final", "bc", "draft2"),
    ]


async def test_a_preview_is_throttled_to_the_platforms_rate():
    screen = Screen(preview_interval=2)
    await streaming(*"abcdefghij").run(screen, event("1"))
    assert [text for _, text, _ in screen.calls] == ["a", "abcde", "abcdefghi", "abcdefghij"]


async def test_a_preview_is_not_edited_to_what_it_already_shows():
    screen = Screen(preview_interval=0)
    await streaming("a", "", "\n").run(screen, event("1"))
    assert [kind for kind, _, _ in screen.calls] == ["preview", "final"]


@pytest.mark.parametrize("chain", ["reply_payload_sending", "message_sending"])
async def test_nothing_is_previewed_when_a_hook_could_change_it(chain):
    screen = Screen()
    await streaming(*"abc", hooks=Hooks(**{chain: lambda *_: None})).run(screen, event("1"))
    assert screen.calls == [("final", "abc", None)]


async def test_a_streamed_silent_word_never_shows():
    screen = Screen(preview_interval=0)
    await streaming("NO", "_REP", "LY", "\n").run(screen, event("1"))
    assert screen.calls == []


@pytest.mark.parametrize("hook", ["preview", "typing"])
async def test_a_failing_courtesy_does_not_cost_the_reply(hook):
    result = await streaming(*"abc").run(Screen(**{hook: raising(OSError())}), event("1"))
    assert result.replies == ["abc"] and result.warnings == (f"{hook} failed: OSError",)


@pytest.mark.parametrize(
    ("last", "hooks"), [(OSError(), {}), ("", {"deliver": raising(NotDispatchedError())})]
)
async def test_a_draft_that_was_seen_makes_a_failure_partial(last, hooks):
    result = await failure(streaming("half", last).run(Screen(**hooks), event("1")))
    assert [(each.outcome, each.content) for each in result.deliveries] == [("partial", "half")]
    assert not result.retryable


@pytest.mark.parametrize("item", ["ok", None, OSError()])
async def test_typing_is_renewed_and_always_stops(item):
    screen = Screen()
    with suppress(InboundError):
        await streaming(item, gap=9).run(screen, event("1"))
    assert screen.typed == [(True, 0), (True, 4), (True, 8), (False, 9)]


async def test_typing_stops_when_the_run_is_cancelled():
    screen = Screen()
    task = asyncio.create_task(make(Held()).run(screen, event("1")))
    await settle()
    task.cancel()
    await asyncio.wait([task])
    assert screen.typed == [(True, 0), (False, 0)]


async def test_typing_ends_after_two_minutes_even_if_the_agent_does_not():
    screen = Screen()
    await streaming("at last", gap=600).run(screen, event("1"))
    assert screen.typed[-2:] == [(True, 116), (False, 120)]


async def test_an_instant_answer_costs_no_typing_call():
    async def agent(context):
        return "now"

    screen = Screen()
    await make(agent).run(screen, event("1"))
    await settle()
    assert screen.calls and not screen.typed


async def test_a_list_is_whole_messages_and_a_stream_is_fragments():
    lists, streams = Chat(), Chat()
    await make(lambda context: ["one", "two"]).run(lists, event("1"))
    await make(lambda context: iter(["one", "two"])).run(streams, event("1"))
    assert (lists.sent, streams.sent) == (["one", "two"], ["onetwo"])
