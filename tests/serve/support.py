import asyncio
import os
import sqlite3
import sys
from contextlib import suppress
from subprocess import PIPE, STDOUT

from channels_demo.serve import Notices

FAILED, WAITING, BUSY = Notices().failed, Notices().waiting, Notices().busy


def said(chat):
    return [post.text for post in chat.sim.sent]


def dm(chat, *texts, who="ada"):
    return [chat.say(who, str(text), room="dm") for text in texts]


def parrot(context):
    return context.text


class Stuck:
    """An agent that hangs on some texts until it is let go."""

    def __init__(self, *texts):
        self.texts, self.reached, self.go = texts, asyncio.Event(), asyncio.Event()

    async def __call__(self, context):
        if not self.texts or context.text in self.texts:
            self.reached.set()
            await self.go.wait()
        return context.text


def next_result(bot, wanted=lambda result: True):
    future = asyncio.get_running_loop().create_future()
    bot.subscribe(lambda result: future.done() or (wanted(result) and future.set_result(result)))
    return future


class FullDisk:
    """Makes every commit fail until `free` is called."""

    def __init__(self, bot):
        self.store, self.refusals = bot.inbound.store, asyncio.Queue()

        def refuse():
            self.refusals.put_nowait(None)
            raise sqlite3.OperationalError("the disk is full")

        self.store._commit()
        self.store._begin = refuse

    async def refuses(self, times):
        for _ in range(times):
            await self.refusals.get()

    def free(self):
        del self.store._begin


class Served:
    """`channel-kit serve` in a process of its own. `lines` is its log so far."""

    def __init__(self, config, **env):
        self.config, self.env, self.lines = config, os.environ | env, []

    async def __aenter__(self):
        self.process = await _spawn(["serve", self.config], self.env)
        return self

    async def __aexit__(self, *error):
        """SIGKILL, unless it has ended."""
        if self.process.returncode is None:
            self.process.kill()
        await self.ended()

    async def logs(self, words):
        """The next line of the log that has these words."""
        with suppress(TimeoutError):
            async with asyncio.timeout(60):
                async for line in self.process.stdout:
                    self.lines.append(line.decode().rstrip("\n"))
                    if words in self.lines[-1]:
                        return self.lines[-1]
        raise AssertionError(f"it did not log {words!r}: {self.lines[-30:]}")

    async def ended(self):
        """The exit status."""
        async with asyncio.timeout(30):
            self.lines += (await self.process.stdout.read()).decode().splitlines()
            return await self.process.wait()

    async def command(self, group, verb, *arguments):
        """What an operator's command prints."""
        return (await command(group, verb, self.config, *arguments))[1]


async def command(*arguments):
    """The exit status of `channel-kit`, and all that it printed."""
    process = await _spawn(arguments, os.environ)
    out, _ = await process.communicate()
    return process.returncode, out.decode()


def _spawn(arguments, env):
    installed = os.environ.get("CHANNEL_KIT_COMMAND")  # .ci/server tests its own install.
    command = [installed] if installed else [sys.executable, "-m", "channels_demo.cli"]
    command += map(str, arguments)
    return asyncio.create_subprocess_exec(*command, env=env, stdout=PIPE, stderr=STDOUT)
