"""A list of results, each a click away from its insides; and the same for a running bot."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from channels_demo.lab.keeping import Kept, keep
from channels_demo.lab.views import look
from channels_demo.lab.views.chat import verdict
from channels_demo.lab.views.look import Html, div, muted
from channels_demo.lab.views.results import Results, who_where_what
from channels_demo.lab.widgets.detail import Detail
from channels_demo.lab.widgets.elements import Feed, Keeper, event_line, panes, row
from channels_demo.lab.widgets.widget import Interactive, variable_for
from channels_demo.serve import Bot, Incident
from channels_demo.why.text import short
from kernel import Policy, Result

REDRAW_SECONDS = 0.1
HEALTH_SECONDS = 1


class Inspector(Interactive):
    """Any results. The list may be long, and may grow. `on` is as in `explain`."""

    can_pair = True

    def __init__(
        self, results: Sequence[Result] | Result | None = None, *, on: str = "lab"
    ) -> None:
        super().__init__()
        self.results = [results] if isinstance(results, Result) else results
        self._on = on
        self.detail = Detail(self, Test=Keeper(self, "test_incident", self._keep).pane)
        self.feed = Feed(self, _line, self.detail.show, "No events yet.")
        self.feed.show([] if self.results is None else self.results)
        self._newest = self.feed.selected

    def refresh(self) -> None:
        """Call this when the list has grown. The newest opens, unless somebody chose another."""
        if self.feed.selected in (None, self._newest):
            self.feed.show(self.feed.items)
        self._newest = len(self.feed.items) - 1
        self.draw()

    def render(self) -> Html:
        return panes(self.feed.render(), self.detail.render())

    def variable(self) -> str:
        return self._on

    def policy_for(self, result: Result) -> Policy:
        return result.current_policy if isinstance(result, Incident) else result.policy

    def _keep(self, name: str) -> Kept:
        if self.detail.result is None:
            raise ValueError("there is nothing to keep yet")
        return keep(self.detail.result, name)

    def _recent(self) -> Results:
        items = self.feed.items
        return Results(items[n] for n in range(len(items))[-Feed.PAGE :])

    def html(self) -> Html:
        return self._recent().html()

    def text(self) -> str:
        return self._recent().text()


def _line(result: Result) -> Html:
    who, where, text = who_where_what(result)
    when = f" · {result.time:%b %d %H:%M:%S %Z}" if isinstance(result, Incident) else ""
    who = who or result.channel
    return event_line(who, short(where, 30) + when, short(text, 140), verdict(result))


def watch(bot: Bot) -> Inspector:
    """An inspector that shows each of a bot's events as soon as it has its outcome."""
    if not isinstance(bot, Bot):
        raise TypeError("watch() takes a bot: bot = await start_bot(...)")
    return _Watch(bot)


class _Watch(Inspector):
    def __init__(self, bot: Bot) -> None:
        self.bot = bot
        # A list of its own: the bot's loses its oldest at every event, which would move each row.
        self._seen = list(bot.results)
        self._news: list[Result] = []
        super().__init__(self._seen)
        self._following = asyncio.create_task(self._follow())
        self._unsubscribe = bot.subscribe(self._hear)

    def render(self) -> Html:
        bot = self.bot
        if bot.running:
            states = [
                look.badge("dispatch", f"{name} is listening")
                if health.listening
                else look.badge("failed", f"{name} is down: {short(health.error)}")
                for name, health in bot.health.items()
            ]
        else:
            why = f"{bot.error} " if bot.error else ""
            advice = muted(f"{why}Nothing new will appear here. Start a bot, and watch that one.")
            states = [look.pill("■ The bot is not running", look.SLATE), advice]
        return look.join([div(row(*states), class_="ck-bar"), super().render()])

    def variable(self) -> str:
        return f"{variable_for(self.bot, 'bot')}.inbound"

    def policy_for(self, result: Result) -> Policy:
        return self.bot.inbound.policy

    async def _follow(self) -> None:
        """A channel can go down without any event, so the states are drawn now and then."""
        while not self.bot.stopped.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.bot.stopped.wait(), HEALTH_SECONDS)
            self.draw()
        self._unsubscribe()

    def _hear(self, result: Result) -> None:
        if not self._news:
            self.start(self._draw_news)
        self._news.append(result)

    async def _draw_news(self) -> None:
        await asyncio.sleep(REDRAW_SECONDS)  # The bot shares this thread, so a burst is drawn once.
        self._seen += self._news
        self._news = []
        keep = max(self.bot.keep, 1)
        if len(self._seen) > 2 * keep:
            del self._seen[:-keep]
            self.feed.selected = None
        self.refresh()
