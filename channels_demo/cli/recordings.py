"""The files that `replay` and `diff` read and write."""

import asyncio
import json
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from channels_demo.agents import echo
from channels_demo.cli.terminal import fail, load_object, load_platform, tell
from channels_demo.replay import Participant, Recording, Row, csv_writer, open_recording
from channels_demo.serve import Config
from channels_demo.serve.operator import open_store, policy_id
from kernel import Policy, Routing
from kernel.extras.pairing import APPROVED

to_json = json.JSONEncoder(default=str).encode


def prepare(
    paths: list[Path],
    platform: str | None,
    bot: str | None,
    bot_name: str | None,
    policy: Path | None,
) -> tuple[Recording, Participant]:
    """Open the files and cast the bot, and say what had to be assumed."""
    sources = [sys.stdin.buffer if str(path) == "-" else path for path in paths]
    recording = open_recording(sources, load_platform(platform))
    if not bot:
        fail(f"say who the bot is, with --bot ID or --bot NAME{recording.suggest('')}")
    cast = recording.cast(bot, bot_name)
    for note in recording.notes(cast):
        tell(note)
    if policy is None:
        tell(
            "No --policy given: everyone is allowed, and groups need a mention."
            " In a group, commands such as /reset are for listed senders only."
        )
    return recording, cast


def read_settings(
    recording: Recording, policy: Path | None, routing: Path | None
) -> dict[str, Any]:
    """Arguments for `replay`. A bot's config also brings its routing, and whom it has paired."""
    settings: dict[str, Any] = {}
    if policy and (config := _bot_config(policy)):
        approved = _approved(config, recording.platform)
        settings = {"policy": config.policy, "routing": config.routing, "approved": approved}
    elif policy:
        settings["policy"] = Policy.from_toml(policy)
    if routing:
        config = _bot_config(routing)
        settings["routing"] = config.routing if config else Routing.from_toml(routing)
    return settings


def _bot_config(path: Path) -> Config | None:
    """Nothing that it names is imported."""
    try:
        keys = tomllib.loads(path.read_text("utf-8-sig")).keys()
    except (OSError, ValueError):  # Reading it as a policy says what is wrong.
        return None
    is_config = keys & Config.model_fields.keys() and keys not in ({"policy"}, {"routing"})
    return Config.read(path) if is_config else None


def _approved(config: Config, platform: str) -> list[str]:
    async def read() -> list[str]:
        async with open_store(config.store_path) as store:
            return [policy_id(key) for key, _ in await store.items(APPROVED)]

    everyone = asyncio.run(read()) if config.store_path.exists() else []
    ids = [id.removeprefix(f"{platform}:") for id in everyone if id.startswith(f"{platform}:")]
    if ids:
        tell(f"The senders whom the bot has approved count as paired: {len(ids)}.")
    return ids


def read_agent(name: str | None) -> Any:
    agent = echo if name in (None, "echo") else load_object(str(name))
    if not (callable(agent) or isinstance(agent, Mapping)):
        fail(f"{name} is not an agent; name a function that takes a Context")
    return agent


@contextmanager
def csv_output(
    path: Path | None, columns: Sequence[str], inputs: Sequence[Path | None]
) -> Iterator[Callable[[Mapping[str, Any]], None] | None]:
    if path is None:
        yield None
        return
    if path.exists() and any(_is_read_from(path, each) for each in inputs if each):
        fail(f"--csv would overwrite the input {path}; give another name")
    with csv_writer(path, columns) as write:
        yield write


def _is_read_from(file: Path, source: Path) -> bool:
    """A folder's own files are input too, but not a CSV that an earlier run left in it."""
    if source.is_dir():
        return file.suffix.lower() != ".csv" and file.resolve().is_relative_to(source.resolve())
    return source.exists() and file.samefile(source)


def report(row: Row) -> None:
    """Say where a bad event or a failed run is."""
    if row.problem:
        tell(f"{row.position}: {row.problem}")
