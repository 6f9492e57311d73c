"""The LLM agent, against an OpenAI-compatible server on loopback."""

import json
import traceback

import pytest
from aiohttp import web
from pydantic_ai import Tool

from channels_demo.agents import make_agent
from channels_demo.llm import MEMORY, LlmAgent, LlmError
from channels_demo.rig import OPEN, Rig
from channels_demo.serve import Bot, SimulatedTransport
from channels_demo.toolkit.failures import outlook
from kernel import InboundError, Media

MODEL, KEY = "openai-chat:tiny", "plain-words-key"


class Server:
    def __init__(self):
        self.requests, self.script = [], []

    @property
    def asked(self):
        """The last request's user messages, each by its last word."""
        said = [m["content"] for m in self.requests[-1]["messages"] if m["role"] == "user"]
        return [text.split()[-1] for text in said]

    async def complete(self, request):
        self.requests.append(await request.json())
        trouble = self.script.pop(0) if self.script else None
        if trouble == "refuse":
            key = request.headers["Authorization"].split()[1]
            return web.json_response({"error": {"message": f"bad key {key}"}}, status=401)
        if isinstance(trouble, int):
            quoted = f"cannot take {self.requests[-1]['messages']}"
            return web.json_response({"error": {"message": quoted}}, status=trouble)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for word, end in [("Light ", None), ("rain ", None), ("today.", "stop")]:
            choice = {"index": 0, "delta": {"content": word}, "finish_reason": end}
            if isinstance(trouble, dict) and end:
                call = {"index": 0, "id": "c1", "type": "function", "function": trouble}
                choice |= {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
            chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "tiny"}
            await response.write(f"data: {json.dumps(chunk | {'choices': [choice]})}\n\n".encode())
            if trouble == "cut":
                request.transport.close()
                return response
        await response.write(b"data: [DONE]\n\n")
        return response


@pytest.fixture
async def server(monkeypatch):
    server, app = Server(), web.Application()
    app.router.add_post("/v1/chat/completions", server.complete)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{runner.addresses[0][1]}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield server
    await runner.cleanup()


async def talk(rig, *texts, who="ada"):
    return [await rig.say(who, text, room="dm") for text in texts][-1]


async def test_answer_streams_from_the_prompt_and_the_instructions(server):
    context = (await Rig("telegram").say("ada", "@bot weather?")).context
    agent = make_agent(f"llm:{MODEL}", "Be brief.")
    assert [piece async for piece in agent(context)] == ["Light ", "rain ", "today."]
    assert [m["content"] for m in server.requests[0]["messages"]] == ["Be brief.", context.prompt]


async def test_memory_is_per_session(server):
    rig = Rig("telegram", agent=LlmAgent(MODEL))
    await talk(rig, "one")
    await talk(rig, "other", who="bob")
    assert server.asked == ["other"]
    result = await talk(rig, "two")
    assert server.asked == ["one", "two"] and result.replies == ["Light rain today."]


async def test_memory_is_bounded_in_messages_and_in_size(server):
    rig = Rig("telegram", agent=(agent := LlmAgent(MODEL, max_messages=4, max_characters=500)))
    await talk(rig, "a", "b", "c", "d")
    assert server.asked == ["b", "c", "d"]
    result = await talk(rig, "word " * 400 + "long")
    kept = await agent.store.get(MEMORY, result.session_key)
    assert sum(len(each.prompt + each.answer) for each in kept) <= 500
    assert kept[-1].prompt.endswith("long")


@pytest.mark.parametrize("command", ["/new", "/reset"])
async def test_command_clears_memory_without_asking_the_model(server, command):
    rig = Rig("telegram", agent=LlmAgent(MODEL))
    rig.policy = OPEN.replace(allow_from=rig.ids("ada"))
    await talk(rig, "one", command, "two")
    assert server.asked == ["two"] and len(server.requests) == 2


async def test_stream_that_is_cut_off_fails_and_is_not_remembered(server):
    rig, server.script = Rig("telegram", agent=LlmAgent(MODEL), raises=False), ["cut"]
    assert isinstance((await talk(rig, "one")).error, LlmError)
    await talk(rig, "two")
    assert server.asked == ["two"]


async def test_turn_that_runs_again_is_remembered_once(server):
    rig = Rig("feishu", agent=LlmAgent(MODEL), raises=False)
    rig.sim.fail("unreachable", times=2)  # A draft, if there is one, and the reply.
    failed = await talk(rig, "one")
    assert failed.retryable
    await rig.redeliver(failed)
    assert server.asked == ["one"] and len(server.requests) == 2
    await talk(rig, "two")
    assert server.asked == ["one", "two"]


async def test_memory_survives_a_crash(server, tmp_path):
    chat = SimulatedTransport("telegram")
    for text in ("one", "two"):
        bot = await Bot(chat, agent=LlmAgent(MODEL), policy=OPEN, store=tmp_path / "s.db").start()
        chat.say("ada", text, room="dm")
        await bot.idle()
        await bot.crash()
    assert server.asked == ["one", "two"]


async def test_local_images_are_sent_and_other_files_are_not(server, tmp_path):
    context = (await Rig("telegram").say("ada", "@bot look")).context
    (tmp_path / "file").write_bytes(b"pixels")
    path = str(tmp_path / "file")
    media = [
        Media(path=path, content_type="image/png"),
        Media(path=path, content_type="application/pdf", name="a.png"),
        Media(path=path + "-gone", content_type="image/png"),
        Media(url="http://127.0.0.1/a.png", content_type="image/png"),
    ]
    assert [piece async for piece in LlmAgent(MODEL)(context.replace(media=media))]
    _, image = server.requests[0]["messages"][-1]["content"]
    assert image["image_url"]["url"] == "data:image/png;base64,cGl4ZWxz"


async def test_error_does_not_hold_the_api_key(server):
    server.script = ["refuse"]
    with pytest.raises(InboundError) as caught:
        await talk(Rig("telegram", agent=LlmAgent(MODEL)), "hi")
    story = "".join(traceback.format_exception(caught.value))
    assert "bad key ***" in story and KEY not in story


@pytest.mark.parametrize(
    ("trouble", "expected"),
    [(400, "permanent"), (503, "outage"), (429, "outage"), (500, "unknown")],
)
async def test_an_error_says_whether_to_try_again_and_costs_one_call(server, trouble, expected):
    server.script = [trouble]
    result = await talk(Rig("telegram", agent=LlmAgent(MODEL), raises=False), "hi")
    assert outlook(result.error) == expected and len(server.requests) == 1


async def test_a_model_that_cannot_be_reached_is_an_outage(server, monkeypatch, unused_tcp_port):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{unused_tcp_port}/v1")
    result = await talk(Rig("telegram", agent=LlmAgent(MODEL), raises=False), "hi")
    assert outlook(result.error) == "outage"


@pytest.mark.parametrize("status", [400, 404, 500])
async def test_a_picture_that_the_model_refuses_is_left_out(server, tmp_path, status):
    context = (await Rig("telegram").say("ada", "@bot look")).context
    (tmp_path / "a.png").write_bytes(b"pixels")
    server.script = [status]
    media = [Media(path=str(tmp_path / "a.png"))]
    assert [piece async for piece in LlmAgent(MODEL)(context.replace(media=media))]
    assert ["image_url" in str(request) for request in server.requests] == [True, False]


async def test_memory_that_the_model_refuses_is_dropped_and_never_quoted(server):
    rig = Rig("telegram", agent=LlmAgent(MODEL), raises=False)
    await talk(rig, "biopsy")
    server.script = [500]
    assert "biopsy" not in str((await talk(rig, "one")).error)
    server.script = [400]
    assert (await talk(rig, "two")).replies
    await talk(rig, "three")
    assert server.asked == ["two", "three"]


async def test_memory_that_outgrows_the_model_loses_only_its_older_half(server, caplog):
    rig = Rig("telegram", agent=LlmAgent(MODEL))
    for text in "abcd":
        await rig.say("ada", f"@bot {text}")
    await rig.say("bob", "Pending history changes nothing.")
    server.script = [400]
    await rig.say("ada", "@bot e")
    assert server.asked == ["c", "d", "e"] and "only 2 earlier turns" in caplog.text
    await rig.say("ada", "@bot f")
    assert server.asked == ["c", "d", "e", "f"]


async def test_a_paired_person_can_clear_their_own_memory(server):
    rig = Rig("telegram", agent=LlmAgent(MODEL), policy=OPEN.replace(dm="pairing"))
    await talk(rig, "hi")
    await rig.inbound.pairing.approve((await rig.inbound.pairing.pending())[0].code)
    await talk(rig, "one", "/reset", "two")
    assert server.asked == ["two"]


async def test_a_served_approval_survives_a_crash_and_a_model_outage_after_the_tool(
    server, tmp_path
):
    ran = []
    tool = Tool(lambda: ran.append(1) or "dropped", name="drop", requires_approval=True)
    server.script = [{"name": "drop", "arguments": "{}"}, 503]
    chat = SimulatedTransport("irc")
    for text in ("drop it", "1"):
        agent = LlmAgent(MODEL, tools=[tool])
        bot = await Bot(chat, agent=agent, policy=OPEN, store=tmp_path / "s.db").start()
        chat.say("ada", text, room="dm")
        await bot.idle()
        await bot.crash()
    assert ran == [1] and chat.sim.sent[-1].text == "Light rain today."
    sent = server.requests[-1]["messages"]
    assert [each["role"] for each in sent] == ["system", "user", "assistant", "tool"]
    assert (sent[-1]["tool_call_id"], sent[-1]["content"]) == ("c1", "dropped")
