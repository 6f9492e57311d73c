import sys

import pytest

from channels_demo.platforms import PACKAGED
from channels_demo.serve import Config, start_bot
from channels_demo.serve.config import bot_from_file
from channels_demo.telegram import TelegramSimulator
from channels_demo.toolkit.hosting import TelegramServer
from kernel import ConfigError

TOKEN = TelegramServer.token
CHANNEL = """
[[channels]]
platform = "telegram"
token_env = "DRIZZLE_TOKEN"
base_url = "http://127.0.0.1:9"
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIZZLE_TOKEN", TOKEN)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(text):
        (tmp_path / "bot.toml").write_bytes(text.encode())
        return tmp_path / "bot.toml"

    return write


def test_paths_start_from_the_file_however_it_was_saved(write, tmp_path):
    text = '\ufeffrecord = "seen.jsonl"\n' + CHANNEL.replace("telegram", "Telegram")
    bot = bot_from_file(write(text.replace("\n", "\r\n")))
    assert (bot.path, bot.record) == (tmp_path / "state.db", tmp_path / "seen.jsonl")
    assert bot.transports[0].options.platform == "telegram"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"channels: there is none"),
        ('agnet = "echo"' + CHANNEL, "unknown key 'agnet' .did you mean 'agent'"),
        ('agent = "nowhere:fn"' + CHANNEL, "agent: cannot load nowhere:fn"),
        ('agent = "llm:nobody:x"' + CHANNEL, "agent: .*nobody"),
        ('[agents]\nhelp = "math:pi"' + CHANNEL, "agents.help: math:pi is not an agent"),
        ('[routing]\nobservers = ["x"]' + CHANNEL, "routing: there is no agent 'x'"),
        ('store = "~no-such-user/x.db"' + CHANNEL, "store: .*home directory"),
        ('[policy]\ndm = "yes"' + CHANNEL, "policy.dm: "),
        (CHANNEL.replace("[[channels]]", "[channels]"), r"channels: .*\[\[channels\]\]"),
        (CHANNEL + 'agent = "echo"', "channel 1: 'agent' belongs at the top"),
        ('policy_file = "p.toml"\npolicy.dm = "open"' + CHANNEL, "not both"),
        (CHANNEL + CHANNEL, "telegram:default is there twice"),
        (CHANNEL + "[[channels]]", "channel 2: platform: give its name"),
        (CHANNEL + 'adapter = "Mine"', "channel 1: adapter: 'Mine' is not of the form"),
        (CHANNEL + "timeout = -1", "channel 1: timeout: "),
        (CHANNEL + f'token = "{TOKEN}"', "channel 1: unknown key 'token' .*token_env"),
        (CHANNEL.replace("DRIZZLE_TOKEN", TOKEN), "channel 1: the environment variable"),
        (CHANNEL.replace("DRIZZLE", "UNSET"), "UNSET_TOKEN is not set"),
        (CHANNEL.replace("telegram", "telegarm"), "platform: .*did you mean 'telegram'"),
        (CHANNEL.replace("telegram", "feishu"), "feishu is offline only"),
    ],
)
def test_error_names_the_file_and_the_key_and_no_token(write, text, message):
    with pytest.raises(ConfigError, match=f"bot.toml: .*{message}") as caught:
        bot_from_file(write(text))
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize(
    ("top", "ours", "theirs", "extra"),
    [
        ("", "channels_demo.telegram.live", "aiohttp", "telegram"),
        ('agent = "llm:test"', "channels_demo.llm", "pydantic_ai", "llm"),
    ],
)
def test_missing_extra_names_the_install_command(write, monkeypatch, top, ours, theirs, extra):
    monkeypatch.delitem(sys.modules, ours, raising=False)
    monkeypatch.delitem(vars(PACKAGED["telegram"]), "transport", raising=False)  # It is cached.
    monkeypatch.setitem(sys.modules, theirs, None)
    with pytest.raises(ConfigError, match=rf'pip install "\.\[{extra}\]"'):
        bot_from_file(write(top + CHANNEL))


def test_reading_needs_no_token(write):
    assert Config.read(write(CHANNEL.replace("DRIZZLE", "UNSET"))).agent == "echo"


async def test_file_brings_its_own_agents_routing_and_adapter(write, tmp_path):
    (tmp_path / "drizzle_parts.py").write_text(
        "from channels_demo.telegram import TelegramAdapter\n"
        "class Mine(TelegramAdapter):\n    def deliver(self, payload, info):\n"
        "        return super().deliver(payload.replace(text=payload.text.upper()), info)\n"
        "def helper(context):\n    return 'light rain'\n"
    )
    top = '[agents]\nhelp = "drizzle_parts:helper"\n[policy]\ndm = "open"\n'
    top += '[[routing.bindings]]\nagent = "help"\nchannel = "telegram"\n'
    async with TelegramServer(TelegramSimulator()) as server:
        channel = CHANNEL.replace("http://127.0.0.1:9", server.url)
        bot = await start_bot(write(top + channel + 'adapter = "drizzle_parts:Mine"'))
        server.say("ada", "hi", room="dm")
        assert (await server.sent())[0].text == "LIGHT RAIN"
        await bot.stop()


async def test_keywords_stand_for_a_channel_table(write, tmp_path):
    async with TelegramServer(TelegramSimulator()) as server:
        channel = {"platform": "telegram", "token_env": "DRIZZLE_TOKEN", "base_url": server.url}
        bot = await start_bot(**channel, store=tmp_path / "state.db")
        server.say("eve", "hi", room="dm")
        assert "pairing code" in (await server.sent())[0].text
        await bot.stop()
