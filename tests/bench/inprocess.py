"""The kernel and the adapters alone, to compare two commits. Each round is a process of its own.

It uses only public names, so that it also runs on another commit's `kernel` and `channels_demo`.
"""

import asyncio
import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import process_time

import kernel
from channels_demo.matrix import sync_events
from channels_demo.platforms import adapter_class
from channels_demo.replay import generate_workspace, open_recording, replay
from tests.bench import workload
from tests.bench.timing import ROOT

EVENTS = 4000
ROUNDS = 7
BOT_IDS = {
    "slack": workload.SLACK_BOT,
    "telegram": workload.TELEGRAM_BOT,
    "matrix": workload.MATRIX_BOT,
}
# What each platform's adapter looks for in the answer to a post.
POSTED = json.dumps({"ok": True, "ts": "1.1", "result": {"message_id": 1}, "event_id": "$1"})


class Api:
    """Stands in for the socket, and counts the replies."""

    replies = 0

    async def call(self, method, body):
        self.replies += "You said" in json.dumps(body)
        return json.loads(POSTED)


def _events(platform, said):
    if platform == "matrix":
        return sync_events(workload.encode(workload.matrix_sync(map(workload.matrix, said))))
    return [workload.encode(getattr(workload, platform)(each)) for each in said]


async def event_cost(platform, count):
    """CPU µs an event of the mixed workload, in memory."""
    said = list(workload.talk(count, workload.MIXED))
    events = list(_events(platform, said))
    api = Api()
    adapter = adapter_class(platform)(api, bot_id=BOT_IDS[platform], bot_name=workload.BOT_NAME)
    policy = kernel.Policy(dm="open", groups="open")
    inbound = kernel.Inbound(lambda context: f"You said: {context.text}", policy=policy)
    if platform == "matrix":
        adapter.ingest({"type": "m.direct", "content": workload.matrix_direct(workload.DMS)})
    gc.collect()
    started = process_time()
    for event in events:
        await inbound.run(adapter, event)
    spent = process_time() - started
    assert api.replies == sum(each.kind != "chatter" for each in said)
    return spent / count * 1e6


async def replay_cost(count):
    """CPU µs a message of a Slack export."""
    export = generate_workspace(count)
    gc.collect()
    started = process_time()
    rows = replay(open_recording(export), "bot")
    async for _ in rows:
        pass
    spent = process_time() - started
    assert rows.summary.events + rows.summary.skipped.total() == count and rows.summary.replies
    return spent / count * 1e6


async def costs(count):
    found = {f"A {name.title()} event": await event_cost(name, count) for name in BOT_IDS}
    found["A replayed message"] = await replay_cost(count)
    return found


def _round(tree):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tree), str(ROOT)])}
    command = [sys.executable, "-m", "tests.bench.inprocess"]
    return json.loads(subprocess.check_output(command, cwd=tree, env=env))


def _unpack(commit, folder):
    command = ["git", "archive", "--end-of-options", commit, "kernel", "channels_demo"]
    archive = subprocess.check_output(command, cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)


async def inprocess(against=None):
    """CPU µs in one process, with no sockets and no disk. Medians of interleaved rounds."""
    with tempfile.TemporaryDirectory() as folder:
        trees = [ROOT]
        if against:
            _unpack(against, folder)
            trees.append(folder)
        rounds = [[_round(tree) for tree in trees] for _ in range(ROUNDS)]
    yield ("What", "CPU µs", f"At {against}", "Ratio") if against else ("What", "CPU µs")
    for name in rounds[0][0]:
        row = [name]
        row += [f"{median(each[name] for each in tree):.1f}" for tree in zip(*rounds, strict=True)]
        if against:
            row.append(f"{median(ours[name] / theirs[name] for ours, theirs in rounds):.2f}")
        yield row


if __name__ == "__main__":
    assert Path(kernel.__file__).resolve().is_relative_to(Path.cwd()), "the wrong tree was imported"
    asyncio.run(costs(200))  # First-use set-up is not what is measured.
    print(json.dumps(asyncio.run(costs(EVENTS))))
