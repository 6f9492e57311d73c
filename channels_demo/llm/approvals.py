"""A run that has paused, because a tool needs somebody's yes.

An approved call is noted in the store before it starts. A turn that runs again, after a failure or
a crash, is given what the call returned or says that it does not know, and never repeats it.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from pydantic_ai import DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    RetryPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from kernel import Context, Payload, Store, Table

APPROVE = "Approve"
DENY = "Deny"
PREFIX = "approval:"
MAX_OPEN = 20  # In one session.
CLOSED = "That request is no longer open, so I have run nothing. Please ask again."
IN_DOUBT = "I did not see {} finish, so it may or may not have taken effect. Please check."
RAN = "I ran {}, but could not finish my answer."


@dataclass
class Pause:
    messages: str  # The run so far, in pydantic-ai's JSON.
    tools: dict[str, str]  # The name of each tool that waits, by the id of its call.
    metadata: dict[str, dict[str, Any]]
    has_started: bool = False
    returned: dict[str, str] = field(default_factory=dict)  # By the id of the call.

    @property
    def history(self) -> list[ModelMessage]:
        return ModelMessagesTypeAdapter.validate_json(self.messages)

    @property
    def in_doubt(self) -> list[str]:
        """The tools that were started and are not known to have ended."""
        unfinished = (name for id, name in self.tools.items() if id not in self.returned)
        return list(unfinished) if self.has_started else []

    @property
    def report(self) -> str:
        """What to tell a person who said yes, when the model cannot."""
        names = ", ".join(f"`{name}`" for name in self.in_doubt or self.tools.values())
        return (IN_DOUBT if self.in_doubt else RAN).format(names)


PAUSES = Table("llm_pauses", dict[str, Pause], capacity=1000, keep_days=30)


@dataclass
class Approvals:
    """One turn's view of its session's paused runs."""

    store: Store
    context: Context

    @property
    def reference(self) -> str | None:
        """Names the pause that this turn answers, if it answers one."""
        reference = self.context.offer and self.context.offer.reference
        return reference if reference and reference.startswith(PREFIX) else None

    async def find(self) -> Pause | None:
        return (await self._load()).get(self.reference or "")

    async def ask(self, requests: DeferredToolRequests, messages: list[ModelMessage]) -> Payload:
        """Store a paused run. The question shows each call whole, since that is what a yes runs."""
        reference = PREFIX + uuid4().hex
        pause = Pause(
            ModelMessagesTypeAdapter.dump_json(list(map(_without_images, messages))).decode(),
            {call.tool_call_id: call.tool_name for call in requests.approvals},
            requests.metadata,
        )
        others = [
            (key, each)
            for key, each in (await self._load()).items()
            if key == self.reference or not each.has_started
        ]
        await self._save(dict([*others, (reference, pause)][-MAX_OPEN:]))
        calls = "\n".join(map(_show, requests.approvals))
        text = f"May I run this?\n\n```\n{calls}\n```"
        return Payload(text=text, choices=(APPROVE, DENY), reference=reference)

    async def decide(self, pause: Pause) -> DeferredToolResults:
        """What the run goes on with. Only the first time does that hold a yes."""
        if pause.has_started:
            return DeferredToolResults(calls=dict(pause.returned))
        is_approved = self.context.choice == APPROVE
        if is_approved:
            await self._update(replace(pause, has_started=True))
        approvals: Any = dict.fromkeys(pause.tools, is_approved)
        return DeferredToolResults(approvals=approvals, metadata=pause.metadata)

    async def note_return(self, part: ToolReturnPart | RetryPromptPart) -> None:
        pause = self.reference and await self.find()
        if not (pause and pause.has_started and part.tool_call_id in pause.tools):
            return
        text = part.model_response_str() if part.part_kind == "tool-return" else str(part.content)
        await self._update(replace(pause, returned={part.tool_call_id: text} | pause.returned))

    async def _update(self, pause: Pause) -> None:
        await self._save(await self._load() | {self.reference or "": pause})

    async def _load(self) -> dict[str, Pause]:
        return await self.store.get(PAUSES, self.context.session_key) or {}

    async def _save(self, pauses: dict[str, Pause]) -> None:
        await self.store.put(PAUSES, self.context.session_key, pauses)


def _show(call: ToolCallPart) -> str:
    """As JSON on one line, no argument can end the code block or pose as another call."""
    line = f"{call.tool_name} {json.dumps(call.args_as_dict(), ensure_ascii=False, default=str)}"
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def _without_images(message: ModelMessage) -> ModelMessage:
    if not isinstance(message, ModelRequest):
        return message
    parts = [
        replace(part, content=[each for each in part.content if isinstance(each, str)])
        if isinstance(part, UserPromptPart) and not isinstance(part.content, str)
        else part
        for part in message.parts
    ]
    return replace(message, parts=parts)
