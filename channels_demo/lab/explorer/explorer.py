"""Replay in a notebook: choose a file, a bot and a policy, and see what would have happened."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from channels_demo.lab.explorer import charts, totals
from channels_demo.lab.explorer.differences import Changes, by_cause
from channels_demo.lab.explorer.finder import Finder
from channels_demo.lab.explorer.played import Played, play
from channels_demo.lab.views import look
from channels_demo.lab.views.look import Html, View, div, muted, tag
from channels_demo.lab.widgets.controls import MAX_HINTS, Tunable
from channels_demo.lab.widgets.elements import button, field, labelled, menu, row, tabs
from channels_demo.lab.widgets.widget import variable_for
from channels_demo.platforms import Platform, PlatformLike, find_platform, platform_names
from channels_demo.replay import Recording, RecordingError, Summary, open_recording, replay
from channels_demo.rig import OPEN
from channels_demo.toolkit.awaiting import needs_await
from channels_demo.why.text import label, short
from kernel import Policy, Result, Routing

PAGES = {
    "Outcomes": totals.outcomes,
    "Pipeline": totals.flow,
    "Sessions": totals.sessions,
    "Prompts": totals.prompts,
}
TABS = (*PAGES, "Events", "Changes")
CANDIDATES = 8  # So many people get a button that casts them as the bot.
QUICK = 2000  # Messages. Fewer are over before a progress bar could be read.
PROGRESS_SECONDS = 0.2
WELCOME = (
    "Upload a Slack export (zip), Telegram's result.json, an Element export, an IRC log or captured"
    " events. For a folder, or a file that is already beside Jupyter, type its path."
)
_NOTHING_SAID = {"path": "", "platform": "auto", "bot": "", "username": ""}
_BLANK = {"text/plain": ""}
Progress = Callable[[int, int], None]


class Explorer(Tunable):
    """Made by `explore`. `frame` has a row per event, and `explorer[n]` is row n's result."""

    def __init__(
        self, source: Any, policy: Policy, platform: Platform | None, **options: Any
    ) -> None:
        super().__init__(policy)
        self.options = options
        self.source = source
        self.recording: Recording | None = None
        self.fields = _NOTHING_SAID | ({"platform": platform.name} if platform else {})
        self.platforms: dict[str, PlatformLike | None] = {"auto": None}
        self.platforms |= {name: name for name in platform_names()}
        self.platforms |= {platform.name: platform} if platform else {}
        self.tab = TABS[0]
        self.finder = Finder(self)
        self._played: Played | None = None
        self._status = charts.remark(WELCOME)
        self._error = RecordingError("choose a file first")
        self._running: asyncio.Task[Any] | None = None
        self._progress = Html()
        self._drawn_at = 0.0
        self._page_of_tab = Html()
        self._uploads: list[dict[str, Any]] = []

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

    @needs_await
    async def diff(self, policy: Policy | None = None, routing: Routing | None = None) -> Changes:
        """The events that another policy or routing would treat differently, and why."""
        if policy is None and routing is None:
            raise TypeError("diff() needs a policy=, a routing= or both")
        if not isinstance(policy, Policy | None):
            raise TypeError("the first argument is a Policy; for a Routing, write routing=...")
        old = self.played.replay
        with _progress_in_cell() as progress:
            new = replace(old, policy=policy or old.policy, routing=routing or old.routing)
            return Changes(await play(replace(new, progress=progress), self.played))

    def html(self) -> Html:
        if not (played := self._played):
            return self._status.markup
        folds = (look.fold(name, PAGES[name](played).markup) for name in list(PAGES)[1:])
        first = self._status.markup, totals.outcomes(played).markup
        return div(*first, div(*folds, style="margin-top:10px"), style="max-width:1000px")

    def text(self) -> str:
        pages = [totals.outcomes(self._played)] if self._played else []
        return charts.stack(self._status, *pages).plain

    # The live view

    def variable(self) -> str:
        return variable_for(self, "explorer")

    def render(self) -> Html:
        played = self._played
        parts = [div(self._status.markup, self._candidates(), class_="ck-pad")]
        if played:
            parts.append(tabs(TABS, self.tab, partial(self.on, self.open_tab)))
            parts.append(div(self._page_of_tab, class_="ck-pad", hidden=self.tab == "Events"))
            if self.tab == "Events" or (self.tab == "Changes" and len(played.changes)):
                parts.append(self.finder.render())
        controls = div(self.controls.render(played.names) if played else "")
        progress = div(self._progress, class_="ck-pad", hidden=not self._progress)
        body = div(*parts, class_="ck-stale" * bool(self._progress))
        return look.join([self._top(), controls, progress, body])

    def _top(self) -> Html:
        given = self.fields
        people = self.recording.people if self.recording else []
        hints = {each.id: short(each) for each in people[:MAX_HINTS]}
        chooser = tag("input", type="file", multiple=True, data_on=self.on(self.upload))
        platforms = {name: name for name in self.platforms}
        on = partial(self.on, self.set)
        controls = row(
            tag("label", "Upload", chooser, class_="ck-upload ck-primary"),
            field("or type a path", given["path"], self.on(self.open)),
            menu("Platform", platforms, given["platform"], on("platform")),
            labelled("Bot", field("name or id", given["bot"], on("bot"), hints)),
            labelled("Username", field("optional", given["username"], on("username"))),
        )
        return div(controls, class_="ck-bar")

    def _candidates(self) -> Html:
        people = self.recording.people if self.recording and not self._played else []
        cast = partial(self.on, self.set, "bot")
        buttons = [button(short(each, 40), cast(each.id)) for each in people[:CANDIDATES]]
        if others := len(people[CANDIDATES:]):
            buttons.append(muted(f"and {others:,} more, whom Bot takes by name or id"))
        return row(*buttons)

    async def upload(self, name: str, number: int, start: int, is_last: bool, piece: bytes) -> None:
        """Files arrive in pieces, one after another."""
        if start == 0:
            self._uploads[number:] = [{"name": name, "content": bytearray()}]
        self._uploads[-1]["content"] += piece
        if is_last:
            files = tuple(each | {"content": bytes(each["content"])} for each in self._uploads)
            self._uploads = []
            await self.open(files)

    async def open(self, source: Any) -> None:
        """Replay uploaded files, or what is at a path."""
        if source := source.strip() if isinstance(source, str) else source:
            if self.recording:  # What was said about that file does not hold for this one.
                self.fields |= _NOTHING_SAID
            self.fields["path"] = source if isinstance(source, str) else ""
            self.source = source
            self.recording = None
            await self.run()

    async def set(self, name: str, value: str) -> None:
        self.fields[name] = value
        if name == "platform":
            self.recording = None
        await self.run()

    def open_tab(self, tab: str) -> None:
        self.tab = tab
        if played := self._played:
            if tab != "Events":
                self._page_of_tab = PAGES.get(tab, by_cause)(played).markup
            if tab not in PAGES:
                self.finder.show(played, only_changes=tab == "Changes")

    # Replaying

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
                self._progress = Html()

    async def _run(self, progress: Progress) -> None:
        try:
            self._played = await self._play(progress)
        except RecordingError as error:
            words = totals.for_widget(str(error))
            card = look.card("failed", look.badge("failed", "error"), " ", words)
            self._played = None
            self._error = error
            self._status = View(card, label("failed", words))
        if self._played:
            self._status = totals.answer(self._played)
        self.open_tab(self.tab)

    async def _play(self, progress: Progress) -> Played | None:
        if self.source is None:
            return None
        if isinstance(self.source, Recording):
            self.recording = self.source
        platform = self.platforms[self.fields["platform"]]
        recording = self.recording = self.recording or open_recording(self.source, platform)
        if not (who := self.fields["bot"].strip()):
            found = f"This is {recording.kind}, with {recording.total:,} messages."
            ask = "Who is the bot? Pick somebody to play it, or type a name or an id."
            self._status = View(div(muted(found), look.heading(ask)), f"{found} {ask}")
            self._error = RecordingError("choose who is the bot first")
            return None
        bot = recording.cast(who, self.fields["username"].strip())
        new = replay(recording, bot, policy=self.policy, progress=progress, **self.options)
        # Changes are counted from the first replay of this recording with this bot.
        first = self._played and (self._played.before or self._played)
        same = first and first.replay.recording is recording and first.replay.bot == bot
        return await play(new, first if same else None)

    def _show_progress(self, done: int, total: int) -> None:
        if total > QUICK and monotonic() > self._drawn_at + PROGRESS_SECONDS:
            self._progress = charts.progress(done, total)
            self.draw()
            self._drawn_at = monotonic()


@needs_await
async def explore(
    source: Any = None,
    bot: str | int = "",
    *,
    bot_name: str = "",
    platform: PlatformLike | None = None,
    policy: Policy = OPEN,
    **options: Any,
) -> Explorer:
    """Replay a path, bytes or a `Recording`. Without one, the widget asks for an upload.

    `routing`, `agent` and `adapter` go to `replay`. A problem with the file or the bot's name is
    shown in the widget, and raised by whatever needs the rows.
    """
    if unknown := set(options) - {"routing", "agent", "adapter"}:
        raise TypeError(f"explore() has no option {min(unknown)!r}")
    view = Explorer(source, policy, find_platform(platform) if platform else None, **options)
    view.fields |= {"bot": str(bot), "username": bot_name or ""}
    with _progress_in_cell() as progress:
        await view.run(progress)
    return view


@contextmanager
def _progress_in_cell() -> Iterator[Progress]:
    """A widget appears only when its cell has ended. Until then, this bar stands in for it."""
    handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    shown = False

    def progress(done: int, total: int) -> None:
        nonlocal shown
        if total > QUICK and get_ipython():
            if not shown:  # nbval sees only this first form, and the notebook keeps only the last.
                handle.display(_BLANK, raw=True)
            handle.update(View(charts.progress(done, total), "Replaying"))
            shown = True

    try:
        yield progress
    finally:
        if shown:
            handle.update(_BLANK, raw=True)
