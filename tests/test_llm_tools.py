"""The user's own pydantic-ai Agent: tools, approvals and files."""

import asyncio
import json

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, RunContext
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.test import TestModel

from channels_demo.agents import make_agent
from channels_demo.llm import LlmAgent
from channels_demo.llm.approvals import CLOSED
from kernel import Media
from kernel.calls import call
from tests.kernel.support import Chat, event, failure, make
from tests.kernel.test_outbox import Disk


class Ops:
    """An agent whose model calls the tool that the message ends with, and reports its result."""

    def __init__(self, **options):
        self.dropped, self.requests, self.fails = [], [], 0
        self.on_drop = lambda: None
        self.agent = Agent(FunctionModel(stream_function=self.model), **options)

        @self.agent.tool_plain(requires_approval=True)
        async def drop(table: str):
            self.dropped.append(table)
            await call(self.on_drop)
            return f"dropped {table}"

        @self.agent.tool
        async def look(ctx: RunContext, table: str):
            return f"3 rows for {ctx.deps}"

    async def model(self, messages, info):
        self.requests.append(messages)
        returns = [p.content for p in messages[-1].parts if p.part_kind == "tool-return"]
        if returns and self.fails:
            self.fails -= 1
            raise ConnectionError
        if returns:
            yield f"Result: {'; '.join(sorted(returns))}"
            return
        tools = str(messages[-1].parts[-1].content).split()[-1].split("+")
        if not set(tools) <= {"drop", "look"}:
            yield "Hello."
            return
        yield "Let me check."
        arguments = json.dumps({"table": "prod"})
        yield {n: DeltaToolCall(name, arguments) for n, name in enumerate(tools, 1)}

    def kernel(self, store=None, **options):
        return make(LlmAgent(self.agent, store=store, **options), store=store)


def dm(id, text, **more):
    return event(id, text, room="ada", **more)


async def test_the_answer_follows_the_preamble_and_the_tool_gets_its_deps():
    result = await Ops().kernel(deps=lambda context: context.sender.id).run(Chat(), dm("1", "look"))
    assert result.replies == ["Let me check.\n\nResult: 3 rows for ada"]


async def test_an_own_agent_keeps_its_prompts_and_gets_memory_and_reset():
    ops = Ops(system_prompt="Be terse.", instructions="Use SQL.")
    inbound = ops.kernel()
    for n, text in enumerate(["one", "two", "/reset", "three"]):
        await inbound.run(Chat(), dm(str(n), text))
    assert [len(messages) for messages in ops.requests] == [1, 3, 1]
    for messages in ops.requests:
        assert (messages[0].parts[0].content, messages[-1].instructions) == (
            "Be terse.",
            "Use SQL.",
        )


@pytest.mark.parametrize("options", [{}, {"output_type": [str, DeferredToolRequests]}])
@pytest.mark.parametrize(("answer", "dropped"), [("approve", ["prod"]), ("2", []), ("sure", [])])
async def test_a_tool_that_requires_approval_runs_only_after_a_yes(answer, dropped, options):
    ops, chat, store = Ops(**options), Chat(), Disk()
    await ops.kernel(store).run(chat, dm("1", "drop"))
    assert 'drop {"table": "prod"}' in chat.sent[1] and ops.dropped == []
    for id in "23":  # Each kernel is a restart.
        await ops.kernel(store).run(chat, dm(id, answer))
    assert ops.dropped == dropped
    assert ("dropped prod" in chat.sent[2]) == bool(dropped)


async def test_a_call_that_needs_no_approval_is_not_repeated_beside_one_that_does():
    ops, chat = Ops(), Chat()
    looks = []
    inbound = ops.kernel(deps=lambda _: looks.append(1) or len(looks))
    await inbound.run(chat, dm("1", "look+drop"))
    result = await inbound.run(chat, dm("2", "1"))
    assert result.replies == ["Result: 3 rows for 1; dropped prod"]


async def test_when_the_model_fails_after_the_tool_a_retry_gets_its_result():
    ops, chat = Ops(), Chat()
    inbound = ops.kernel()
    await inbound.run(chat, dm("1", "drop"))
    ops.fails = 1
    assert (await failure(inbound.run(chat, dm("2", "1")))).retryable
    assert (await inbound.run(chat, dm("2", "1"))).replies == ["Result: dropped prod"]
    assert ops.dropped == ["prod"]


async def test_after_any_crash_an_approved_tool_has_run_once_or_the_person_is_told():
    ops, disk = Ops(), Disk()
    await ops.kernel(disk).run(Chat(), dm("1", "drop"))
    disk.moments.clear()
    ops.on_drop = lambda: (disk.screen.update(ran=True), disk.snapshot())
    await ops.kernel(disk).run(Chat(), dm("2", "1"))
    outcomes = set()
    for moment in list(disk.moments):
        again, chat = Ops(), Chat()
        await again.kernel(moment).run(chat, dm("2", "1"))
        assert not (again.dropped and moment.screen)
        outcomes |= {(text[:13], bool(again.dropped or moment.screen)) for text in chat.sent}
    assert outcomes == {("Result: dropp", True), ("I did not see", True), ("I did not see", False)}


async def test_a_reset_closes_an_open_request():
    ops, chat = Ops(), Chat()
    inbound = ops.kernel()
    for id, text in enumerate(["drop", "/reset", "Approve"]):
        await inbound.run(chat, dm(str(id), text))
    assert (chat.sent[-1], ops.dropped) == (CLOSED, [])


async def test_a_stop_cancels_a_running_tool():
    agent, started, ended = Agent(TestModel()), asyncio.Event(), asyncio.Event()

    @agent.tool_plain
    async def wait():
        started.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    inbound = make(LlmAgent(agent))
    turn = asyncio.create_task(inbound.run(Chat(), dm("1", "go")))
    await started.wait()
    await inbound.run(Chat(), dm("2", "/stop"))
    assert (await turn).admission.reason == "stopped" and ended.is_set()


async def test_a_text_that_a_validator_refuses_is_never_shown():
    async def model(messages, info):
        yield "rude" if len(messages) == 1 else "polite"

    agent = Agent(FunctionModel(stream_function=model))

    @agent.output_validator
    def check(text):
        if text == "rude":
            raise ModelRetry("again")
        return text

    assert (await make(LlmAgent(agent)).run(Chat(), dm("1", "hi"))).replies == ["polite"]


async def test_a_structured_output_is_shown_as_json():
    class Forecast(BaseModel):
        rain: int

    result = await make(LlmAgent(Agent(TestModel(), output_type=Forecast))).run(
        Chat(), dm("1", "?")
    )
    assert result.replies == ['```json\n{\n  "rain": 0\n}\n```']


OWN = Agent(TestModel(custom_output_text="Mine."))


async def test_a_config_can_name_an_own_agent():
    result = await make(make_agent(f"{__name__}:OWN")).run(Chat(), dm("1", "hi"))
    assert result.replies == ["Mine."]
    with pytest.raises(TypeError, match="give tools to your Agent"):
        LlmAgent(OWN, tools=[])


@pytest.mark.parametrize(
    ("data", "seen"),
    [
        (b"\xef\xbb\xbfZo\xc3\xab\r\nbob: hi\r\n", "a.log]\n    Zoë\n    bob: hi\n"),
        (b"x" * 25, f"a.log, cut short at the limit]\n    {'x' * 20}\n"),
        ("Zoë".encode("utf-16"), "a.log is not shown to you, since it is not UTF-8 text]\n"),
        (b"PK\0\0", "a.log is not shown to you, since it is not UTF-8 text]\n"),
    ],
)
async def test_a_text_file_reaches_the_model_within_the_limit(data, seen, tmp_path):
    (tmp_path / "file").write_bytes(data)
    ops = Ops()
    inbound = ops.kernel(max_file_characters=20)
    media = [Media(name="a.log", path=str(tmp_path / "file"))]
    await inbound.run(Chat(), dm("1", "read", media=media))
    await inbound.run(Chat(), dm("2", "and now?"))
    for messages in ops.requests:
        assert messages[0].parts[0].content.startswith(f"[Attached file {seen}[Current message")


async def test_pictures_can_be_turned_off_and_the_model_is_told(tmp_path):
    (tmp_path / "a.png").write_bytes(b"pixels")
    ops = Ops()
    media = [Media(name="a.png", path=str(tmp_path / "a.png"))]
    await ops.kernel(images=False).run(Chat(), dm("1", "see", media=media))
    assert (
        ops.requests[0][0].parts[0].content.startswith("[Attached file a.png is not shown to you]")
    )
