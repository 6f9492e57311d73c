"""What the interactive views share: a static form, callbacks that show their errors, a feed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from importlib.resources import files
from traceback import format_tb
from typing import Any, Generic, TypeVar

import ipywidgets as w

from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, Shown
from kernel.calls import call
from kernel.extras.safe_text import describe, redact

T = TypeVar("T")
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def styled(widget: Any, *classes: str) -> Any:
    for name in classes:
        widget.add_class(f"ck-{name}")
    return widget


def box(classes: str, *children: Any) -> Any:
    return styled(w.Box(children), *classes.split())


def button(text: str, action: Callable[..., None], tooltip: str = "", **traits: Any) -> Any:
    made = styled(w.Button(description=text, tooltip=tooltip or text, **traits), "button")
    made.on_click(action)
    return made


def write(widget: Any, *parts: object) -> None:
    widget.value = str(look.root(*parts))


def reveal(widget: Any, shown: object) -> None:
    widget.layout.display = None if shown else "none"


def error_view(error: BaseException) -> Html:
    where = redact("".join(format_tb(error.__traceback__)))
    title = look.div(look.badge("failed", "error"), " ", describe(error))
    return look.card("failed", title, look.fold("Traceback", look.code(where)))


class Interactive(Shown):
    """A live `widget`. Its HTML and text forms are what a stored notebook keeps."""

    widget: Any

    def __init__(self) -> None:
        self.problem = styled(w.HTML(), "problem")
        self._tasks: set[asyncio.Task[None]] = set()

    def assemble(self, *children: Any) -> Any:
        css = (files("channels_demo.lab.widgets") / "widgets.css").read_text(encoding="utf-8")
        return box("app column", styled(w.HTML(f"<style>{css}</style>"), "hidden"), *children)

    def callback(self, action: Callable[[], object]) -> Callable[..., None]:
        """For a click or a change. Jupyter would put an error in a log that nobody opens."""

        def react(*_: object) -> None:
            self.problem.value = ""
            self.start(action)

        return react

    def start(self, action: Callable[[], object]) -> None:
        task = asyncio.create_task(self._guard(action))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _guard(self, action: Callable[[], object]) -> None:
        try:
            await call(action)
        except Exception as error:
            write(self.problem, error_view(error))

    async def idle(self) -> None:
        """Wait until everything that clicks have started is done."""
        while running := [task for task in self._tasks if not task.done()]:
            await asyncio.wait(running)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return {WIDGET_VIEW: self.widget._repr_mimebundle_()[WIDGET_VIEW]}


class Feed(Generic[T]):
    """A clickable list that may grow. Only one page of it is ever widgets, so length is free."""

    PAGE = 25

    def __init__(
        self,
        owner: Interactive,
        items: Sequence[T],
        render: Callable[[T], Html],
        on_select: Callable[[T], object],
        empty: str,
    ) -> None:
        self.owner, self.items, self.render, self.on_select = owner, items, render, on_select
        self.selected: int | None = None
        self.end: int | None = None  # None: follow the newest.
        self.rows: dict[int, Any] = {}
        self._spare: list[Any] = []
        self.empty = styled(w.HTML(str(look.muted(empty))), "empty")
        self.earlier = button("↑ Earlier", owner.callback(partial(self.turn, -1)))
        self.later = button("↓ Later", owner.callback(partial(self.turn, 1)))
        self.widget = box("feed")
        self.refresh()

    def refresh(self, *changed: int) -> None:
        """Show the items that are new, and draw the `changed` ones again."""
        end = len(self.items) if self.end is None else min(self.end, len(self.items))
        page = range(max(0, end - self.PAGE), end)
        self._spare += [self.rows.pop(index) for index in list(self.rows) if index not in page]
        for index in page:
            if index in changed or index not in self.rows:
                self._draw(index)
        first = [self.earlier] if page.start else [] if page else [self.empty]
        last = [self.later] if end < len(self.items) else []
        # The box runs bottom to top, which keeps it scrolled to the newest without any script.
        self.widget.children = [*first, *(self.rows[index] for index in page), *last][::-1]

    def reset(self, items: Sequence[T]) -> None:
        self.items, self.selected, self.end = items, None, None
        self.refresh(*self.rows)

    def turn(self, pages: int) -> None:
        end = max(self.PAGE, (self.end or len(self.items)) + pages * self.PAGE)
        self.end = end if end < len(self.items) else None
        self.refresh()

    async def select(self, index: int) -> None:
        before, self.selected = self.selected, index
        self.refresh(index, index if before is None else before)
        await call(self.on_select, self.items[index])

    def _draw(self, index: int) -> None:
        if index not in self.rows:
            self.rows[index] = self._spare.pop() if self._spare else self._new_row()
        row = self.rows[index]
        write(row.children[0], self.render(self.items[index]))
        (row.add_class if index == self.selected else row.remove_class)("ck-selected")

    def _new_row(self) -> Any:
        def choose() -> object:
            return self.select(next(index for index, each in self.rows.items() if each is row))

        # HTML cannot report a click, so an invisible button lies over it.
        row = box("item", w.HTML(), button("Inspect", self.owner.callback(choose)))
        return row
