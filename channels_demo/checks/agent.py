"""The agent of a story: it answers as the message's `Answer` says."""

import asyncio
from collections.abc import AsyncIterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from channels_demo.checks.record import Turn
from channels_demo.checks.story import CHOICES, Answer
from channels_demo.checks.texts import write_answer
from channels_demo.toolkit.scene import File
from kernel import Media, Payload

PAUSE = 2.5  # Between the fragments of a stream, and before a slow answer.


class AgentError(Exception):
    """The story has the agent fail."""


def speak(answer: Answer, turn: Turn, limit: int | None) -> Payload | AsyncIterator[str | Payload]:
    fragments = write_answer(answer, turn.number, limit)
    turn.text = "".join(fragments)
    turn.files = [f"turn{turn.number}-{name}" for name in answer.file.split()]
    extras: dict[str, Any] = {"media": [_media(name) for name in turn.files]}
    if answer.choices:
        extras["choices"] = CHOICES
    if answer.how == "at once":
        return Payload(text=turn.text, **extras)
    return _take_time(answer, turn, fragments, extras)


async def _take_time(
    answer: Answer, turn: Turn, fragments: list[str], extras: dict[str, Any]
) -> AsyncIterator[str | Payload]:
    await asyncio.sleep(PAUSE)
    while answer.is_streamed and fragments:
        if len(fragments) == 1 and turn.is_cut_off:
            raise AgentError("the model's connection was lost")
        yield fragments.pop(0)
        if answer.how != "hastily" or len(fragments) > 1:  # Then no draft shows its end.
            await asyncio.sleep(PAUSE)
    if answer.how == "in blocks":
        yield Payload(text="".join(fragments[:-1]), kind="block")
        del fragments[:-1]
        await asyncio.sleep(PAUSE)
    turn.is_speaking = False
    if fragments or answer.file or answer.choices:
        yield Payload(text="".join(fragments) or "Well?" * answer.choices, **extras)


def _media(name: str) -> Media:
    """A file whose path is not its name, as a tool's temporary file would be."""
    path = local_file(f"tmp-{name}".replace("-", "_"))
    url = f"https://files.example.com/{name}"
    return Media(path=path, name=name, url=url, content_type=File(name, "").content_type)


@cache
def local_file(name: str) -> str:
    path = Path(_folder().name, name)
    with path.open("wb") as file:  # A big picture is more than platforms take as one.
        file.truncate(11 * 2**20 if "big" in name else 8)
    return str(path)


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="channel-kit-")
