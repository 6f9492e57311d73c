"""Replay in a notebook: choose a file, a bot and a policy, and see what would have happened."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as w
import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from channels_demo.lab.explorer import charts, totals
from channels_demo.lab.explorer.differences import Changes, by_cause
from channels_demo.lab.explorer.finder import Finder
from channels_demo.lab.explorer.played import Played, play
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, View, div, muted
from channels_demo.lab.widgets.controls import PolicyControls
from channels_demo.lab.widgets.widget import Interactive, box, button, reveal, styled, write
from channels_demo.platforms import PLATFORMS
from channels_demo.replay import Recording, RecordingError, Summary, open_recording, replay
from channels_demo.rig import OPEN
from channels_demo.why.text import label, printable, short
from kernel import Policy, Result, Routing

PAGES = {
    "Outcomes": totals.outcomes,
    "Pipeline": totals.flow,
    "Sessions": totals.sessions,
    "Prompts": totals.prompts,
}
PEOPLE = 8  # Buttons for so many.
QUICK = 2000  # Messages. Fewer are over before a progress bar could be read.
WELCOME = (
    "Upload a Slack export (zip), Telegram's result.json, an Element export, an IRC log or captured"
    " events. Jupyter may drop an upload over 10 MB, so give the path of a larger file or a folder."
)
Progress = Callable[[int, int], None]


class Explorer(Interactive):
    """Made by `explore`. `frame` has a row per event, and `explorer[n]` is row n's result."""

    def __init__(self, policy: Policy, options: dict[str, Any]) -> None:
        super().__init__()
        self.policy, self.options = policy, options
        self.source: Any = None
        self.recording: Recording | None = None
        self._played: Played | None = None
        self._status, self._error = charts.remark(WELCOME), RecordingError("choose a file first")
        self._running: asyncio.Task[Any] | None = None

        self.upload = styled(w.FileUpload(description="Upload", multiple=True), "primary")
        self.path = w.Text(placeholder="or type a path", continuous_update=False)
        self.platform = w.Dropdown(description="Platform", options=["auto", *PLATFORMS])
        self.bot = w.Combobox(description="Bot", placeholder="name or id", continuous_update=False)
        self.username = w.Text(
            description="Username", placeholder="optional", continuous_update=False
        )
        self.controls = PolicyControls(self, self._set_policy)
        self.head, self.page = styled(w.HTML(), "pad"), styled(w.HTML(), "page", "picture")
        self.bar, self.candidates = styled(w.HTML(), "problem", "progress"), box("wrap pad")
        self.tabs = styled(w.ToggleButtons(options=[*PAGES, "Events", "Changes"]), "tabs", "pages")
        self.tabs.observe(self.callback(self.draw), "value")
        self.finder = Finder(self, lambda new: self._set_policy(self.policy.replace(**new)))
        self.body = box("column", self.tabs, self.page, self.finder.widget)
        fields = self.upload, self.path, self.platform, self.bot, self.username
        top = box("wrap pad bar source", *fields)
        parts = self.problem, self.bar, self.head, self.candidates, self.body
        self.widget = self.assemble(top, self.controls.widget, *parts)

    # From a cell

    @property
    def played(self) -> Played:
        if self._played is None:
            raise self._error
        return self._played

    @property
    def frame(self) -> pd.DataFrame:
        return self.played.events.drop(columns="outcome")

    @property
    def summary(self) -> Summary:
        return self.played.replay.summary

    def __getitem__(self, row: int) -> Result:
        return self.played.rows[row].result

    def pipeline(self) -> View:
        """The stages and gates, with how many events took each way."""
        return totals.flow(self.played)

    def sessions(self) -> View:
        return totals.sessions(self.played)

    def prompts(self) -> View:
        """How much the agent would be given."""
        return totals.prompts(self.played)

    async def diff(self, policy: Policy | None = None, routing: Routing | None = None) -> Changes:
        """The events that another policy or routing would treat differently, and why."""
        if policy is None and routing is None:
            raise TypeError("diff() needs a policy=, a routing= or both")
        if not isinstance(policy, Policy | None):
            raise TypeError("the first argument is a Policy; for a Routing, write routing=...")
        old = self.played.replay
        with _progress_in_cell() as progress:
            new = replace(old, policy=policy or old.policy, routing=routing or old.routing)
            view = Changes(await play(replace(new, progress=progress), self.played))
        await view.idle()
        return view

    def html(self) -> Html:
        if not (played := self._played):
            return self._status.markup
        folds = (look.fold(name, PAGES[name](played).markup) for name in list(PAGES)[1:])
        first = self._status.markup, totals.outcomes(played).markup
        return div(*first, div(*folds, style="margin-top:10px"), style="max-width:1000px")

    def text(self) -> str:
        pages = [totals.outcomes(self._played)] if self._played else []
        return charts.stack(self._status, *pages).plain

    # From the controls

    def listen(self) -> None:
        """Start to follow the fields, once they hold what the cell gave."""
        actions = {
            self.upload: lambda: self.upload.value and self.load(self.upload.value),
            self.path: lambda: self.path.value.strip() and self.load(self.path.value.strip()),
            self.platform: lambda: self.load(self.source),
            self.bot: self.run,
            self.username: self.run,
        }
        for control, action in actions.items():
            control.observe(self.callback(action), "value")

    async def load(self, source: Any, progress: Progress | None = None) -> None:
        self.source, self.recording = source, source if isinstance(source, Recording) else None
        await self.run(progress)

    async def run(self, progress: Progress | None = None) -> None:
        """Replay with what the controls say now. That ends a replay that is under way."""
        if self._running:
            self._running.cancel()
        work = self._running = asyncio.create_task(self._run(progress or self._show_progress))
        try:
            await work
        except asyncio.CancelledError:
            if work is self._running:
                raise
        finally:
            if work is self._running:
                self.bar.value = ""

    async def draw(self) -> None:
        if not (played := self._played):
            return
        tab = self.tabs.value
        listed = tab == "Events" or (tab == "Changes" and not played.changes.empty)
        reveal(self.page, tab != "Events")
        reveal(self.finder.widget, listed)
        if tab != "Events":
            write(self.page, PAGES.get(tab, by_cause)(played).markup)
        if listed:
            await self.finder.show(played, only_changes=tab == "Changes")

    async def _run(self, progress: Progress) -> None:
        try:
            played = await self._play(progress)
        except RecordingError as error:
            words = totals.for_widget(str(error))
            card = look.card("failed", look.badge("failed", "error"), " ", words)
            played, self._error, self._status = None, error, View(card, label("failed", words))
        self._played, people = played, self.recording.people if self.recording else []
        if played:
            self._status = totals.answer(played)
            self._show_policy(played)
        write(self.head, self._status.markup)
        self.bot.options = [printable(each.username or each.id) for each in people[:500]]
        self.candidates.children = [
            button(short(each, 40), partial(self._cast, each.id))
            for each in ([] if played else people[:PEOPLE])
        ]
        reveal(self.candidates, self.candidates.children)
        reveal(self.controls.widget, played)
        reveal(self.body, played)
        await self.draw()

    async def _play(self, progress: Progress) -> Played | None:
        if self.source is None:
            return None
        platform = None if self.platform.value == "auto" else self.platform.value
        recording = self.recording = self.recording or open_recording(self.source, platform)
        if not (who := self.bot.value.strip()):
            found = f"This is {recording.kind}, with {recording.total:,} messages."
            ask = "Who is the bot? Pick somebody to play it, or type a name or an id."
            self._status = View(div(muted(found), look.heading(ask)), f"{found} {ask}")
            self._error = RecordingError("choose who is the bot first")
            return None
        bot = recording.cast(who, self.username.value.strip())
        new = replay(recording, bot, policy=self.policy, progress=progress, **self.options)
        # Changes are counted from the first replay of this recording with this bot.
        first = self._played and (self._played.before or self._played)
        same = first and first.replay.recording is recording and first.replay.bot == bot
        return await play(new, first if same else None)

    async def _set_policy(self, policy: Policy) -> None:
        self.policy = policy
        await self.run()

    def _cast(self, id: str, _: object) -> None:
        self.bot.value = id

    def _show_policy(self, played: Played) -> None:
        first, ids = played.before or played, dict[str, str]()
        others = first.events[first.events["sender"] != played.replay.bot.id]
        names = dict(zip(others["sender"], others["sender_name"], strict=True))
        for id in others["sender"].value_counts().index[:PEOPLE]:
            name = short(names[id] or id, 20)
            ids[f"{name} ({short(id, 20)})" if name in ids else name] = id
        self.controls.show_for(self.policy, played.replay.recording.platform, ids)

    def _show_progress(self, done: int, total: int) -> None:
        if total > QUICK:
            write(self.bar, charts.progress(done, total))


async def explore(
    source: Any = None,
    bot: str | int = "",
    *,
    bot_name: str = "",
    platform: str | None = None,
    policy: Policy = OPEN,
    **options: Any,
) -> Explorer:
    """Replay a path, bytes or a `Recording`. Without one, the widget asks for an upload.

    `routing`, `agent` and `adapter` go to `replay`. A problem with the file or the bot's name is
    shown in the widget, and raised by whatever needs the rows.
    """
    if unknown := set(options) - {"routing", "agent", "adapter"}:
        raise TypeError(f"explore() has no option {min(unknown)!r}")
    view = Explorer(policy, options)
    view.bot.value, view.username.value = str(bot), bot_name or ""
    if platform:
        name = platform.strip().lower()
        view.platform.options = list(dict.fromkeys([*view.platform.options, name]))
        view.platform.value = name
    view.listen()
    with _progress_in_cell() as progress:
        await view.load(source, progress)
    return view


@contextmanager
def _progress_in_cell() -> Iterator[Progress]:
    """A widget appears only when its cell has ended. Until then, this bar stands in for it."""
    handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    shown = False

    def progress(done: int, total: int) -> None:
        nonlocal shown
        if total > QUICK and get_ipython():
            bar = View(charts.progress(done, total), "Replaying")
            (handle.update if shown else handle.display)(bar)
            shown = True

    try:
        yield progress
    finally:
        if shown:
            handle.update({"text/plain": ""}, raw=True)
