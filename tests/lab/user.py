"""Somebody at a live view, without a browser: they read its HTML, and send what app.js would."""

import asyncio
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder


class _Tree(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.builder = TreeBuilder()
        self.feed(f"<div>{markup}</div>")
        self.root = self.builder.close()

    def handle_starttag(self, tag, attrs):
        if tag not in ("wbr", "img"):
            self.builder.start(tag, dict(attrs))

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)


def text_of(element):
    return "".join(element.itertext())


class User:
    """Each action waits until the view is idle, unless it is given `wait=False`."""

    def __init__(self, view):
        self.view = view
        self.drafts = []
        self.expects_error = False
        view.widget.send = lambda message: self.drafts.append(message.get("unsent"))

    def all(self, style):
        root = _Tree(self.view.widget.html).root
        return [each for each in root.iter() if f"ck-{style}" in each.get("class", "").split()]

    def reads(self, style=None):
        parts = self.all(style) if style else [_Tree(self.view.widget.html).root]
        return "\n".join(map(text_of, parts))

    def find(self, words, on=None):
        """The element that has these words or this title; `on` names the row that it is in."""
        root = _Tree(self.view.widget.html).root
        if on:
            root = next(each for each in self.all("item") + self.all("chip") if on in text_of(each))
        usable = [each for each in root.iter() if each.get("data-on")]
        for each in usable:
            if words in (text_of(each), each.get("aria-label"), each.get("title")):
                return each
        for label in root.iter("label"):
            if text_of(label).startswith(words):
                return label.find("*[@data-on]")
        return [each for each in usable if words in text_of(each)][-1]

    async def use(self, element, *values, buffers=(), wait=True):
        self.view.receive({"id": 1, "action": element.get("data-on"), "values": values}, buffers)
        if wait:
            await self.view.idle()
            assert not self.failed or self.expects_error, self.reads("notice")

    @property
    def failed(self):
        return "Traceback" in self.reads("notice")

    async def click(self, words, on=None, **options):
        await self.use(self.find(words, on), **options)

    async def set(self, title, value, **options):
        await self.use(self.find(title), value, **options)

    async def say(self, text, **options):
        await self.use(self.all("composer")[0].find("form"), text, **options)

    async def save(self, path):
        [form] = [each for each in self.all("row") if each.tag == "form"]
        await self.use(form, str(path))

    async def upload(self, name, content, piece=50_000):
        for start in range(0, len(content), piece):
            values = name, 0, start, start + piece >= len(content)
            await self.use(self.find("Upload"), *values, buffers=[content[start : start + piece]])

    async def until(self, words, style=None):
        """Wait for a drawing that has these words."""
        drawn = asyncio.Event()
        self.view.widget.observe(lambda _: drawn.set(), "html")
        async with asyncio.timeout(60):
            while words not in self.reads(style):
                await drawn.wait()
                drawn.clear()
