"""Each framework as `handle(payload)`. The peers get their best case; we get our defaults."""

import asyncio
import json
import logging
from types import SimpleNamespace

from channels_demo.matrix import sync_events
from channels_demo.platforms import adapter_class
from kernel import Inbound, Policy
from tests.bench.workload import (
    BOT_NAME,
    MATRIX_BOT,
    SLACK_BOT,
    TELEGRAM_BOT,
    encode,
    matrix_direct,
)

BOT_IDS = {"slack": SLACK_BOT, "telegram": TELEGRAM_BOT, "matrix": MATRIX_BOT}


class Api:
    def __init__(self, wire):
        self.wire = wire

    async def call(self, method, body):
        return json.loads(self.wire.exchange(json.dumps(body)))


def build(platform, wire):
    adapter = adapter_class(platform)(Api(wire), bot_id=BOT_IDS[platform], bot_name=BOT_NAME)
    if platform == "matrix":
        adapter.ingest({"type": "m.direct", "content": matrix_direct()})
    return adapter


async def adapter_alone(platform, wire, template):
    """The least that any kernel on these facts could cost."""
    adapter = build(platform, wire)

    async def handle(payload):
        for raw in sync_events(payload) if platform == "matrix" else [payload]:
            facts = adapter.resolve(adapter.ingest(raw))
            if facts.message.mentioned or facts.conversation.kind == "direct":
                await adapter.api.call("send", {"text": template.format(facts.message.text)})

    return handle


async def channel_kit(platform, wire, template, store=None, on_result=id):
    def agent(context):
        return template.format(context.text)

    inbound = Inbound(agent, policy=Policy(dm="open", groups="open"), store=store)
    adapter = build(platform, wire)

    async def handle(payload):
        for raw in sync_events(payload) if platform == "matrix" else [payload]:
            on_result(await inbound.run(adapter, raw))

    return handle


async def slack_bolt(platform, wire, template):
    from slack_bolt import BoltResponse
    from slack_bolt.async_app import AsyncApp, AsyncBoltRequest
    from slack_bolt.authorization import AuthorizeResult
    from slack_sdk.web.async_client import AsyncWebClient

    async def request(*, http_verb, api_url, req_args):
        data = json.loads(wire.exchange(json.dumps(req_args["json"])))
        return {"data": data, "headers": {}, "status_code": 200}

    # One client for all replies, as Bolt's own for each event cannot be given another transport.
    client = AsyncWebClient("xoxb-0", base_url="http://127.0.0.1/")
    client._request = request
    mention = f"<@{SLACK_BOT}>"
    installed = AuthorizeResult(
        enterprise_id=None, team_id="T0DRIZZLE", bot_token="xoxb-0", bot_user_id=SLACK_BOT
    )

    async def authorize():
        return installed

    async def drop_chatter(body, next):
        event = body["event"]
        if event["channel_type"] == "im" or mention in event["text"]:
            return await next()
        return BoltResponse(status=200)

    app = AsyncApp(
        authorize=authorize,
        signing_secret="unused",
        before_authorize=drop_chatter,
        process_before_response=True,
        request_verification_enabled=False,
        ignoring_self_events_enabled=False,
        ssl_check_enabled=False,
        url_verification_enabled=False,
        attaching_function_token_enabled=False,
    )

    @app.event("message")
    async def reply(event):
        await client.chat_postMessage(
            channel=event["channel"],
            thread_ts=None if event["channel_type"] == "im" else event["ts"],
            text=template.format(event["text"].replace(mention, "").strip()),
        )

    async def handle(payload):
        await app.async_dispatch(AsyncBoltRequest(body=json.loads(payload), mode="socket_mode"))

    return handle


async def python_telegram_bot(platform, wire, template):
    from telegram import Update
    from telegram.ext import Application, MessageHandler, filters
    from telegram.request import BaseRequest

    me = {"id": TELEGRAM_BOT, "is_bot": True, "first_name": "Drizzle", "username": BOT_NAME}

    class Request(BaseRequest):
        read_timeout = None

        async def initialize(self): ...

        async def shutdown(self): ...

        async def do_request(self, url, method, request_data=None, **timeouts):
            if url.endswith("getMe"):
                return 200, encode({"ok": True, "result": me})
            return 200, wire.exchange(request_data.json_payload.decode())

    async def reply(update, context):
        text = update.message.text.replace(f"@{BOT_NAME}", "").strip()
        await update.message.reply_text(template.format(text))

    builder = Application.builder().token("1:a").request(Request()).get_updates_request(Request())
    app = builder.updater(None).job_queue(None).build()
    app.add_handler(MessageHandler(filters.ChatType.PRIVATE | filters.Entity("mention"), reply))
    await app.initialize()

    async def handle(payload):
        await app.process_update(Update.de_json(json.loads(payload), app.bot))

    return handle


async def mautrix(platform, wire, template):
    from mautrix.api import HTTPAPI
    from mautrix.client import Client
    from mautrix.types import EventType, MessageType, TextMessageEventContent

    class Api(HTTPAPI):
        async def _send(self, method, url, content, query_params, headers):
            return json.loads(wire.exchange(content)), SimpleNamespace(status=200)

    api = Api("http://127.0.0.1", "token", client_session=object(), log=logging.getLogger("off"))
    client = Client(mxid=MATRIX_BOT, api=api)
    direct = {rooms[0] for rooms in matrix_direct().values()}

    async def reply(event):
        named = event.content.get("m.mentions") or {}
        if event.room_id in direct or MATRIX_BOT in (named.get("user_ids") or ()):
            text = template.format(event.content.body.removeprefix("bot: "))
            content = TextMessageEventContent(msgtype=MessageType.TEXT, body=text)
            content.set_reply(event.event_id)
            await client.send_message(event.room_id, content)

    client.add_event_handler(EventType.ROOM_MESSAGE, reply, wait_sync=True)

    async def handle(payload):
        await asyncio.gather(*client.handle_sync(json.loads(payload)))

    return handle


PEERS = {"slack": slack_bolt, "telegram": python_telegram_bot, "matrix": mautrix}
