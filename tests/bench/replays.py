"""The cost of replaying each kind of recording, through the API and on the command line."""

import asyncio
import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from channels_demo.replay import diff, generate_workspace, open_recording, replay
from kernel import Policy
from tests.bench import workload
from tests.bench.timing import HEADING, channel_kit, compare

SMALL, LONG = 5000, 100_000
ADA_ONLY = 'allow_from = ["U0ADA"]'


def _talk(count):
    """One room, in which a fifth of the messages mention the bot."""
    return workload.talk(count, (8, 2, 0), conversations=2)


def _telegram_export(count):
    messages = [
        {
            "id": each.number + 1,
            "type": "message",
            "date": "2026-01-01T09:00:00",
            "date_unixtime": str(workload.START + each.number),
            "from": f"Person {each.user}",
            "from_id": f"user{each.user + 1}",
            "text": [{"type": "mention", "text": "@bot"}, " "] * (each.kind == "mention")
            + [each.text],
        }
        for each in _talk(count)
    ]
    chat = {"name": "Launch", "type": "private_supergroup", "id": 1, "messages": messages}
    yield json.dumps(chat).encode()


def _element_export(count):
    (room_id, room), *_ = workload.matrix_sync(_talk(count))["rooms"]["join"].items()
    events = [event | {"room_id": room_id} for event in room["timeline"]["events"]]
    yield json.dumps({"room_name": "Launch", "messages": events}).encode()


def _irc_log(count):
    """A line every five seconds."""
    for number, kind, _, user, text in _talk(count):
        clock = f"{number // 720 % 24:02}:{number // 12 % 60:02}"
        nick = "bot" if number == 5 else f"nick{user}"
        yield f"[{clock}] <{nick}> {'bot: ' * (kind == 'mention')}{text}\n".encode()


def _slack_capture(count, bare=False):
    """The mixed workload, with an event every five seconds."""
    for said in workload.talk(count, workload.MIXES["mixed"][0]):
        payload = workload.slack(said._replace(number=250 * said.number))
        if bare:  # A million whole ones would fill a gigabyte.
            del payload["event"]["blocks"]
            payload = {name: payload[name] for name in ("type", "team_id", "event")}
        yield workload.encode(payload) + b"\n"


def _slack_export(count):
    yield generate_workspace(count)


class Kind(NamedTuple):
    blocks: Callable  # The file's bytes, for a number of messages.
    suffix: str
    bot: str

    def write(self, folder, count):
        path = Path(folder, f"{count}{self.suffix}")
        with path.open("wb") as file:
            file.writelines(self.blocks(count))
        return path


KINDS = {
    "Slack export": Kind(_slack_export, ".zip", "bot"),
    "Telegram export": Kind(_telegram_export, ".json", "7000"),
    "Element export": Kind(_element_export, ".json", workload.MATRIX_BOT),
    "IRC log": Kind(_irc_log, ".log", "bot"),
    "Slack events as JSON Lines": Kind(_slack_capture, ".jsonl", workload.SLACK_BOT),
}
EXPORT = KINDS["Slack export"]
STREAMED = {  # One that is read by the line, as a log is too, and one by the day.
    "Bare Slack events as JSON Lines": Kind(
        partial(_slack_capture, bare=True), ".jsonl", workload.SLACK_BOT
    ),
    "Slack export": EXPORT,
}


def _expect_played(summary, count):
    assert summary.events + summary.skipped.total() == count
    assert summary.turns == summary.replies > 0 and not summary.failed


def playing(kind, folder, count):
    path = kind.write(folder, count)

    async def work():
        rows = replay(open_recording(path), kind.bot, bot_name="bot")
        async for _ in rows:
            pass
        _expect_played(rows.summary, count)

    return work


def comparing(folder, count):
    path = EXPORT.write(folder, count)

    async def work():
        under = partial(replay, open_recording(path), "bot")
        before, after = under(), under(policy=Policy(allow_from=["U0ADA"]))
        assert sum([1 async for _ in diff(before, after)]) > count / 10
        _expect_played(before.summary, count)

    return work


async def readers():
    """CPU ms to open a recording and replay it through the API. Medians of interleaved rounds."""
    yield HEADING
    cases = {name: partial(playing, kind) for name, kind in KINDS.items()}
    for name, prepare in (cases | {"Policy diff, Slack export": comparing}).items():
        with tempfile.TemporaryDirectory() as folder:
            yield await compare(name, SMALL, "messages", partial(prepare, folder))


async def replay_command(kind, path, count):
    spent = await channel_kit("replay", path, "--bot", kind.bot, "--json")
    # An export has DMs that the bot is not part of, which are skipped.
    assert 0.9 * count < spent.lines <= count and "unreadable" not in spent.stderr
    return spent


async def diff_command(path, count):
    (policy := path.with_suffix(".toml")).write_text(ADA_ONLY)
    options = "--bot", "bot", "--new-policy", policy, "--json"
    spent = await channel_kit("diff", path, *options, status=1)
    assert spent.lines > count / 10 and f"{spent.lines:,} of " in spent.stderr
    return spent


async def check_command(limit):
    spent = await channel_kit(
        "check", "slack", "--platform", f"tests.bench.simulators:Limit{limit}"
    )
    assert spent.lines > 10  # Status 0 says that none of them failed.
    return spent


async def commands():
    """CPU ms of `channel-kit`, with its start-up. Medians of interleaved rounds."""
    yield HEADING
    with tempfile.TemporaryDirectory() as folder:
        for name, command in {
            "`replay --json`, Slack export": partial(replay_command, EXPORT),
            "`diff --json`, Slack export": diff_command,
        }.items():

            def prepare(count, command=command):
                return partial(command, EXPORT.write(folder, count), count)

            yield await compare(name, SMALL, "messages", prepare)
    unit = "characters to a message"
    yield await compare("`check`, Slack", 4000, unit, lambda limit: partial(check_command, limit))


async def long_replay():
    """CPU time and peak memory of `channel-kit replay --json`: one run each, two at a time."""

    async def measure(kind, count, pool):
        with tempfile.TemporaryDirectory() as folder:
            path = await asyncio.wrap_future(pool.submit(kind.write, folder, count))
            return await replay_command(kind, path, count)

    with ProcessPoolExecutor(len(STREAMED), get_context("spawn")) as pool:
        _, short, long = [
            await asyncio.gather(*(measure(kind, count, pool) for kind in STREAMED.values()))
            for count in (1000, LONG, 10 * LONG)  # The first only fills the bytecode cache.
        ]
    yield "File", f"{LONG:,} messages", f"{10 * LONG:,} messages", "Ratio"
    for name, *runs in zip(STREAMED, short, long, strict=True):
        figures = (f"{run.seconds:.1f} s, {run.peak_mb:.0f} MB" for run in runs)
        yield name, *figures, f"{runs[1].seconds / runs[0].seconds:.1f}"
