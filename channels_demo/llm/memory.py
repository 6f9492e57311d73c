"""What a session remembers: the text of its newest turns."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, TextPart, UserPromptPart

from kernel import Table


class Exchange(NamedTuple):
    """One finished turn. Images and what tools returned are not kept."""

    id: str | None
    prompt: str
    answer: str


MEMORY = Table("llm_memory", tuple[Exchange, ...], capacity=1000, keep_days=30)


def newest(past: Sequence[Exchange], messages: int, characters: int) -> tuple[Exchange, ...]:
    """As many as fit in both limits."""
    id, prompt, answer = last = past[-1]
    if len(prompt) + len(answer) > characters:  # The current message is at the prompt's end.
        half = characters // 2
        last = Exchange(id, prompt[max(len(prompt) - half, 0) :], answer[:half])
    kept: list[Exchange] = []
    size = 0
    for exchange in [last, *reversed(past[:-1])][: messages // 2]:
        size += len(exchange.prompt) + len(exchange.answer)
        if size > characters:
            break
        kept.insert(0, exchange)
    return tuple(kept)


def as_messages(past: Sequence[Exchange]) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    for _, prompt, answer in past:
        messages += [ModelRequest([UserPromptPart(prompt)]), ModelResponse([TextPart(answer)])]
    return messages
