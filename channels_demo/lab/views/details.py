"""Views of the things inside a result: a native payload, facts, a prompt, API calls."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel

from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, View, bold, code, div, muted, table, tag
from channels_demo.toolkit.scene import Call
from channels_demo.why.text import masked, scrub, short
from kernel import Context, Facts, Result

CONCEPTS = {
    "conversation": "where it came from",
    "route": "who handles it",
    "reply": "where the answer goes",
    "message": "what the agent reads",
}


def show(thing: Any) -> View:
    """A readable view of facts, a context's prompt, API calls or a native payload."""
    if isinstance(thing, Context):
        return prompt(thing)
    if isinstance(thing, Facts):
        return concepts(thing)
    if isinstance(thing, BaseModel):
        return View(table(fields(thing).items()), look.text_table(fields(thing).items()))
    items = thing if isinstance(thing, list) else [thing]
    return calls(items) if items and isinstance(items[0], Call) else payload(thing)


def payload(raw: Any) -> View:
    """A native event or API body, indented, with its credentials masked."""
    _, text = readable(raw.raw if isinstance(raw, Result) else raw)
    return View(code(text), text)


def readable(raw: Any) -> tuple[Any, str]:
    """A payload without its credentials, as JSON's types and as text."""
    if isinstance(raw, bytes | bytearray):
        raw = raw.decode(errors="replace")
    try:
        if isinstance(raw, str):
            with suppress(ValueError):  # An IRC line is not JSON.
                raw = json.loads(raw)
        safe = masked(raw)
        text = safe if isinstance(safe, str) else json.dumps(safe, indent=2, ensure_ascii=False)
    except RecursionError:
        return None, "(nested too deep to show)"
    return safe, text


def fields(model: object) -> dict[str, str]:
    """The fields that differ from their defaults, under dotted names."""
    return dict(_flatten("", model)) if model else {}


def _flatten(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, BaseModel):
        for key, inner in value.__repr_args__():
            yield from _flatten(f"{name}.{key}".lstrip("."), inner)
    elif is_dataclass(value):
        for key in value.__dataclass_fields__:
            if (inner := getattr(value, key)) is not None:
                yield from _flatten(f"{name}.{key}".lstrip("."), inner)
    elif isinstance(value, tuple) and value and isinstance(value[0], BaseModel):
        for number, inner in enumerate(value):
            yield from _flatten(f"{name}[{number}]", inner)
    elif callable(value):
        yield name, "(loaded on demand)"
    elif isinstance(value, dict):
        yield name, str(masked(value))
    else:
        is_id = name.endswith(("id", "_key")) and "://" not in str(value)
        yield name, str(value) if is_id else scrub(str(value))


def concepts(facts: Facts | Result) -> View:
    """Conversation, route, reply plan and message, side by side; then the sender and the rest."""
    known = (facts.facts or facts.resolved) if isinstance(facts, Result) else facts
    if known is None:
        return _nothing("The run ended before there were facts.")
    parts = {name: fields(getattr(known, name)) for name in (*CONCEPTS, "sender", "supplemental")}
    parts["media"] = dict(_flatten("", known.media)) if known.media else {}
    parts["message"].pop("body", None)  # The whole prompt, which has a view of its own.
    boxes = [_box(name, values) for name, values in parts.items() if values]
    rows = [(f"{name}.{k}", v) for name, values in parts.items() for k, v in values.items()]
    return View(look.columns(*boxes, width=150), look.text_table(rows))


def _box(name: str, values: Mapping[str, str]) -> Html:
    lines = []
    for key, value in values.items():
        words = tag("bdi", look.breakable(short(value, 300)), style="display:inline-block")
        lines.append(div(muted(key), " ", words))
    title = div(bold(name), div(muted(CONCEPTS.get(name, ""))), style="margin-bottom:4px")
    style = f"background:{look.WASH};border-radius:6px;padding:6px 10px;font-size:12px"
    fill = "word-break:break-word;height:100%;box-sizing:border-box"
    return div(title, *lines, style=f"{style};{fill}")


def prompt(context: Context | Result) -> View:
    """Exactly what the agent was given to read."""
    seen = context.context if isinstance(context, Result) else context
    if seen is None and isinstance(context, Result) and context.admission.runs_agent:
        stored = getattr(context, "prompt", None)  # A running bot's record of an event has it.
        if stored is None:
            return _nothing("The gates let it in, but no prompt was made or kept.")
        return View(code(scrub(stored)), scrub(stored))
    if seen is None:
        return _nothing("The agent saw nothing: this event started no turn.")
    note = f"Withheld by the policy: {', '.join(seen.hidden)}." if seen.hidden else ""
    text = scrub(seen.prompt)
    return View(look.join([code(text), muted(note) if note else ""]), f"{text}\n{note}".rstrip())


def calls(made: Sequence[Call]) -> View:
    """The native API calls that an adapter made."""
    if not made:
        return _nothing("No calls were made.")
    texts = [(scrub(call.method), payload(call.body).plain) for call in made]
    markup = look.join(code(bold(method), " ", body) for method, body in texts)
    return View(markup, "\n".join(map(" ".join, texts)))


def _nothing(why: str) -> View:
    return View(div(muted(why)), why)
