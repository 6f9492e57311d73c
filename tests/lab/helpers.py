"""What the lab's tests share."""

import ast
import inspect
from html.parser import HTMLParser

from channels_demo.toolkit.simulator import Simulator
from kernel import Conversation, Event, Facts, Message, ReplyPlan, Sender

HOSTILE = [
    "<script>alert(1)</script><img src=x onerror=alert(1)>",
    "\"quoted\" 'and' {braces} \\N | [x]",
    "$x$ and $$y$$",
    "שלום עולם \u202egnp.exe",
    "long " * 2000,
]


class Page(HTMLParser):
    """The tags, attributes and text of some HTML."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


async def run_cell(source, **names):
    code = compile(source, "cell", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(running := eval(code, names)):
        await running
    return names


class TinySimulator(Simulator):
    def message_events(self, post):
        return [{"id": post.id, "room": post.room.id, "user": post.author.id, "text": post.text}]

    def answer(self, method, body):
        return {"id": self.publish(self.find_room(body["room"]), body["text"]).id}


class TinyAdapter:
    def __init__(self, api):
        self.api = api

    def ingest(self, raw):
        return Event(id=raw["id"], raw_text=raw["text"], raw=raw)

    def resolve(self, event):
        room = event.raw["room"]
        return Facts(
            sender=Sender(id=event.raw["user"]),
            conversation=Conversation(kind="direct" if room.startswith("dm") else "group", id=room),
            reply=ReplyPlan(to=room),
            message=Message(raw_body=event.raw_text, mentioned="@bot" in event.raw_text),
        )

    async def deliver(self, payload, info):
        await self.api.call("post", {"room": info.reply.to, "text": payload.text})


class BrokenAdapter(TinyAdapter):
    def resolve(self, event):
        raise KeyError("no such field")
