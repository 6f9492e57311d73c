"""Echo bots as each framework's own documentation has them: python -m tests.bench.peers NAME URL"""

import asyncio
import sys

from tests.bench.workload import BOT_NAME, MATRIX_BOT, SLACK_BOT, TOKENS


async def slack_bolt(url, session=None):
    from slack_bolt.adapter.socket_mode.async_handler import AsyncSocketModeHandler
    from slack_bolt.async_app import AsyncApp
    from slack_sdk.web.async_client import AsyncWebClient

    client = AsyncWebClient(TOKENS["SLACK_BOT_TOKEN"], base_url=f"{url}/", session=session)
    app = AsyncApp(client=client)

    @app.event("app_mention")
    async def mentioned(event, say):
        text = event["text"].removeprefix(f"<@{SLACK_BOT}> ")
        await say(f"You said: {text}", thread_ts=event["ts"])

    @app.event("message")
    async def message(event, say):
        if event["channel_type"] == "im":
            await say(f"You said: {event['text']}")

    await AsyncSocketModeHandler(app, TOKENS["SLACK_APP_TOKEN"]).start_async()


async def slack_bolt_with_a_session(url):
    """Unless it is given a session, Bolt connects anew for every call."""
    from aiohttp import ClientSession

    async with ClientSession() as session:
        await slack_bolt(url, session)


async def aiogram(url):
    from aiogram import Bot, Dispatcher, F
    from aiogram.client.session.aiohttp import AiohttpSession
    from aiogram.client.telegram import TelegramAPIServer

    dispatcher = Dispatcher()

    @dispatcher.message((F.chat.type == "private") | F.text.startswith(f"@{BOT_NAME}"))
    async def echo(message):
        await message.reply(f"You said: {message.text.removeprefix(f'@{BOT_NAME} ')}")

    session = AiohttpSession(api=TelegramAPIServer.from_base(url))
    await dispatcher.start_polling(Bot(TOKENS["TELEGRAM_BOT_TOKEN"], session=session))


def python_telegram_bot(url):
    from telegram.ext import Application, MessageHandler, filters

    async def echo(update, context):
        text = update.message.text.removeprefix(f"@{BOT_NAME} ")
        await update.message.reply_text(f"You said: {text}")

    app = Application.builder().token(TOKENS["TELEGRAM_BOT_TOKEN"]).base_url(f"{url}/bot").build()
    app.add_handler(MessageHandler(filters.ChatType.PRIVATE | filters.Mention(BOT_NAME), echo))
    app.run_polling()


async def mautrix(url):
    from mautrix.client import Client
    from mautrix.types import EventType, MessageType, TextMessageEventContent

    client = Client(MATRIX_BOT, base_url=url, token=TOKENS["MATRIX_ACCESS_TOKEN"])
    partners = await client.get_account_data("m.direct")
    direct = {room for rooms in partners.values() for room in rooms}

    async def echo(event):
        if event.sender == MATRIX_BOT:
            return
        mentions = event.content.get("m.mentions") or {}
        if event.room_id in direct or MATRIX_BOT in (mentions.get("user_ids") or ()):
            text = event.content.body.removeprefix("bot: ")
            content = TextMessageEventContent(msgtype=MessageType.TEXT, body=f"You said: {text}")
            content.set_reply(event.event_id)
            await client.send_message(event.room_id, content)

    client.add_event_handler(EventType.ROOM_MESSAGE, echo)
    await client.start(None)


PEERS = {
    "slack": {"slack-bolt": slack_bolt, "slack-bolt, given a session": slack_bolt_with_a_session},
    "telegram": {"aiogram": aiogram, "python-telegram-bot": python_telegram_bot},
    "matrix": {"mautrix": mautrix},
}

if __name__ == "__main__":
    bots = {name: bot for each in PEERS.values() for name, bot in each.items()}
    running = bots[sys.argv[1]](sys.argv[2])
    if running:  # python-telegram-bot runs a loop of its own.
        asyncio.run(running)
