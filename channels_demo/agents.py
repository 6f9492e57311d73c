"""Small agents to try adapters with."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from kernel import Agent, ConfigError, Context, describe_media


def echo(context: Context) -> str:
    """Say back what was said."""
    said = f"{context.text} {describe_media(context.media)}".strip()
    return f"You said: {said}" if said else "You called?"


def load(target: str) -> Any:
    """The object that `module:name` names."""
    module, _, name = target.partition(":")
    if not module or not name:
        raise LookupError(f"{target!r} is not of the form module:name")
    try:
        return getattr(import_module(module), name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise LookupError(f"cannot load {target}: {error}") from None


def make_agent(target: str, instructions: str | None = None) -> Agent:
    """The agent that `echo`, `llm:<model>` or `module:name` names."""
    if (target := target.strip()).lower() == "echo":
        return echo
    if target.lower().startswith("llm:"):
        return _llm_agent(target[4:].strip(), instructions)
    agent: Agent = load(target)
    if hasattr(agent, "run_stream_events"):  # It is a pydantic-ai Agent.
        return _llm_agent(agent, instructions)
    if not callable(agent):
        raise LookupError(f"{target} is not an agent; name a function that takes a Context")
    return agent


def _llm_agent(model: Any, instructions: str | None) -> Agent:
    with needs_extra("llm"):
        from channels_demo.llm import LlmAgent
    return LlmAgent(model, instructions=instructions)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that mends it."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        raise ConfigError(f"{error.name} is missing; in the checkout, run: {command}") from None
