"""CPU time and peak memory of `channel-kit replay --json`, on Linux.

python tests/replay/measure.py 100000 1000000
"""

import json
import os
import subprocess
import sys
import tempfile
from multiprocessing import Process
from pathlib import Path
from random import Random

from channels_demo.replay import generate_workspace

BOTS = {"capture.jsonl": "UBOT", "irc.log": "bot", "export.zip": "bot"}


def write_files(folder, messages):
    """A message every five seconds: a fifth are mentions and, in the capture, a tenth are DMs."""
    random = Random(0)
    with (folder / "capture.jsonl").open("w") as capture, (folder / "irc.log").open("w") as log:
        for number in range(messages):
            luck, user, time = random.random(), random.randrange(200), 1_767_258_000 + 5 * number
            text, is_mention = f"message number {number} about the launch", luck > 0.8
            event = {
                "type": "message",
                "channel": f"D{user}" if luck < 0.1 else f"C{random.randrange(200)}",
                "user": f"U{user}",
                "text": "<@UBOT> " * is_mention + text,
                "ts": f"{time}.000100",
            }
            envelope = {"type": "event_callback", "team_id": "T1", "event": event}
            print(json.dumps(envelope), file=capture)
            clock = f"{time // 3600 % 24:02}:{time // 60 % 60:02}"
            nick = "bot" if number == 5 else f"nick{user}"
            print(f"[{clock}] <{nick}> {'bot: ' * is_mention}{text}", file=log)
    (folder / "export.zip").write_bytes(generate_workspace(messages))


def measure(path, bot):
    command = [sys.executable, "-m", "channels_demo.cli", "replay", path, "--bot", bot, "--json"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{usage.ru_utime + usage.ru_stime:.1f} s CPU, {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    for messages in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            # Apart, because a child's peak memory starts from its parent's.
            writer = Process(target=write_files, args=(Path(folder), messages))
            writer.start()
            writer.join()
            for name, bot in BOTS.items():
                print(f"{messages:>9,} {name:<14} {measure(Path(folder, name), bot)}", flush=True)
