"""Buttons, menus, forms and lists. `on` is what `Interactive.on` returns."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from channels_demo.lab.keeping import Kept
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, bdi, bold, div, muted, tag
from channels_demo.lab.widgets.widget import Interactive
from channels_demo.why.text import short

T = TypeVar("T")


def button(words: object, on: str, title: str = "", style: str = "", **more: object) -> Html:
    return tag("button", words, data_on=on, title=title, class_=style, type="button", **more)


def toggle(words: object, on: str, is_on: bool, title: str = "") -> Html:
    return button(words, on, title, aria_pressed=json.dumps(is_on))


def tabs(names: Iterable[str], chosen: str, on: Callable[[str], str]) -> Html:
    return div(*(toggle(name, on(name), name == chosen) for name in names), class_="ck-tabs")


def menu(
    title: str, options: Mapping[Any, str], chosen: object, on: str, caption: str = ""
) -> Html:
    """`options` has the words for each value. Its title stands before it, or else `caption`."""
    items = (
        tag("option", words, value=json.dumps(value), selected=value == chosen)
        for value, words in options.items()
    )
    return labelled(caption or title, tag("select", *items, data_on=on, aria_label=title))


def labelled(title: str, control: Html) -> Html:
    return tag("label", muted(title), control)


def field(title: str, value: str, on: str, hints: Mapping[str, str] | None = None) -> Html:
    """A line of text that is sent by Enter, or when it is left. `hints` are values to pick from."""
    id = f"{on}-hints" if hints else ""
    options = (tag("option", words, value=hint) for hint, words in (hints or {}).items())
    line = tag("input", value=value, placeholder=title, aria_label=title, data_on=on, list=id)
    return look.join([line, tag("datalist", *options, id=id) if hints else ""])


def chip(words: str, remove: str) -> Html:
    """Something that is in force, with a button that removes it."""
    return tag("span", bdi(words), button("×", remove, "Remove", "ck-plain"), class_="ck-chip")


def copy_button(text: str) -> Html:
    return tag("button", "Copy", data_copy=text, type="button")


def copyable(markup: Html, text: str) -> Html:
    return div(markup, copy_button(text), class_="ck-copyable")


def json_tree(value: object, name: str = "", depth: int = 0) -> Html:
    """JSON whose objects and lists fold. Those near the top start open."""
    key = tag("span", name, class_="ck-key") if name else ""
    if not (isinstance(value, dict | list) and value):
        return div(key, bdi(json.dumps(value, ensure_ascii=False)))
    items = value.items() if isinstance(value, dict) else enumerate(value)
    size = f"{{{len(value)}}}" if isinstance(value, dict) else f"[{len(value)}]"
    inner = (json_tree(each, str(k), depth + 1) for k, each in items)
    return tag("details", tag("summary", key, muted(size)), *inner, open=depth < 2)


def row(*parts: object, style: str = "", key: str = "") -> Html:
    return div(*parts, class_=f"ck-row {style}".strip(), data_key=key)


def panes(left: Html, right: Html) -> Html:
    """Side by side where there is room, else one above the other."""
    return div(tag("section", left), tag("section", right), class_="ck-panes", data_key="panes")


def event_line(who: str, where: str, text: str, *verdict: object) -> Html:
    """An event as a row of a `Feed`."""
    title = div(bold(bdi(short(who, 30))), " ", tag("small", muted(bdi(where))), " ", *verdict)
    return look.join([title, div(text, dir="auto")])


class Saver:
    """A file's name and a Save button. It asks before it replaces a file that it did not write."""

    def __init__(self, owner: Interactive, name: str, write: Callable[[Path], str]) -> None:
        """`write` returns what to do with the file next."""
        self.owner = owner
        self.name = name
        self.write = write
        self._ours: set[Path] = set()

    def render(self, words: str) -> Html:
        name = tag("input", value=self.name, aria_label="File name", required=True)
        submit = tag("button", words, class_="ck-primary")
        return tag("form", name, submit, data_on=self.owner.on(self.save), class_="ck-row")

    def save(self, name: str, replaces: bool = False) -> None:
        self.name = name.strip()
        path = Path(self.name).expanduser().resolve()
        if path.exists() and not replaces and path not in self._ours:
            replace = button("Replace it", self.owner.on(self.save, name, True))
            self.owner.tell(f"{path} exists. ", replace)
            return
        try:
            advice = self.write(path)
        except OSError as error:
            self.owner.tell(f"Could not save {path}: {error.strerror}.")
            return
        self._ours.add(path)
        self.owner.tell(f"Saved {path}. {advice}")


class Keeper(Saver):
    """The pane that shows a kept test, to copy or to save. `keep` is given the test's name."""

    def __init__(self, owner: Interactive, name: str, keep: Callable[[str], Kept]) -> None:
        super().__init__(owner, f"{name}.py", self._write)
        self.keep = partial(keep, name)

    def pane(self) -> Html:
        try:
            kept = self.keep()
        except ValueError as error:
            return div(muted(f"No test: {error}."), class_="ck-empty")
        return div(row(self.render("Save test"), copy_button(kept.source)), kept.html())

    def _write(self, path: Path) -> str:
        kept = self.keep()
        kept.save(path, overwrite=True)
        return " ".join(kept.problems) or f"Run it with pytest {path.name}"


class Feed(Generic[T]):
    """A list to choose from, which may grow. Only one page is drawn, so length is free."""

    PAGE = 25

    def __init__(
        self, owner: Interactive, line: Callable[[T], Html], open: Callable[[T], None], empty: str
    ) -> None:
        self.owner = owner
        self.line = line
        self.open = open
        self.empty = empty
        self.items: Sequence[T] = []
        self.selected: int | None = None
        self._end: int | None = None  # None: the page follows the newest.

    def show(self, items: Sequence[T], index: int | None = None) -> None:
        """Open an item, by default the last, on a page that has it."""
        self.items = items
        self.selected = self._end = None
        if items:
            self.select(len(items) - 1 if index is None else index)
        if index is not None and index < len(items) - self.PAGE:
            self._end = min(max(index + 1, self.PAGE), len(items))

    def select(self, index: int) -> None:
        if index < len(self.items):  # A click can come from a list that has since been replaced.
            self.selected = index
            self.open(self.items[index])

    def turn(self, pages: int) -> None:
        end = max(self.PAGE, (self._end or len(self.items)) + pages * self.PAGE)
        self._end = end if end < len(self.items) else None

    def render(self) -> Html:
        on = self.owner.on
        end = min(self._end or len(self.items), len(self.items))
        page = range(max(0, end - self.PAGE), end)
        lines = [self._item(index) for index in page]
        if page.start:
            lines.insert(0, button(f"↑ {page.start:,} earlier", on(self.turn, -1), style="ck-more"))
        if later := len(self.items) - end:
            lines.append(button(f"↓ {later:,} later", on(self.turn, 1), style="ck-more"))
        empty = div(muted(self.empty), class_="ck-empty")
        return div(*lines or [empty], class_="ck-list", data_follow=f"{self._end} {self.selected}")

    def _item(self, index: int) -> Html:
        line = self.line(self.items[index])
        style = "ck-item ck-selected" if index == self.selected else "ck-item"
        on = self.owner.on(self.select, index)
        return div(line, class_=style, data_on=on, data_key=str(index), tabindex="0")
