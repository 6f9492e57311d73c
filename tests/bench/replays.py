"""A recording of each kind and any size, and the work of replaying it."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from channels_demo.replay import diff, generate_workspace, open_recording, replay
from kernel import Policy
from tests.bench import workload


def _talk(count):
    """One room, in which a fifth of the messages mention the bot."""
    return workload.talk(count, (8, 2, 0), rooms=1)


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
    events = [event | {"room_id": room} for room, event in map(workload.matrix, _talk(count))]
    yield json.dumps({"room_name": "Launch", "messages": events}).encode()


def _irc_log(count):
    """A line every five seconds."""
    for number, kind, _, user, text in _talk(count):
        clock = f"{number // 720 % 24:02}:{number // 12 % 60:02}"
        nick = "bot" if number == 5 else f"nick{user}"
        yield f"[{clock}] <{nick}> {'bot: ' * (kind == 'mention')}{text}\n".encode()


def _slack_capture(count):
    """The mixed workload, with an event every five seconds."""
    for said in workload.talk(count, workload.MIXED):
        payload = workload.slack(said._replace(number=250 * said.number))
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


def _expect_played(summary, count):
    assert summary.events + summary.skipped.total() == count
    assert summary.replies >= summary.turns > 0 and not summary.failed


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
        before = under()
        after = under(policy=Policy(allow_from=["U0ADA"]))
        assert sum([1 async for _ in diff(before, after)]) > count / 10
        _expect_played(before.summary, count)

    return work
