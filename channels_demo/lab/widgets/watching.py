"""The inspector, attached to a running bot."""

import asyncio

from channels_demo.lab.widgets.inspection import Inspector
from channels_demo.serve import Bot
from kernel import Result

REDRAW_SECONDS = 0.1


def watch(bot: Bot) -> Inspector:
    """An inspector that shows each of a bot's events as soon as it has its outcome."""
    if not isinstance(bot, Bot):
        raise TypeError("watch() takes a bot: bot = await start_bot(...)")
    return _Watcher(bot)


class _Watcher(Inspector):
    def __init__(self, bot: Bot) -> None:
        # A list of its own: the bot's loses its oldest at every event, which would move each row.
        self._seen, self._keep = list(bot.results), max(bot.keep, 1)
        self._news: list[Result] = []
        super().__init__(self._seen)
        self.detail.on = "bot.inbound"
        bot.subscribe(self._hear)

    def _hear(self, result: Result) -> None:
        if not self._news:
            self.start(self._draw_news)
        self._news.append(result)

    async def _draw_news(self) -> None:
        await asyncio.sleep(REDRAW_SECONDS)  # The bot shares this thread, so a burst is drawn once.
        self._seen += self._news
        self._news = []
        if len(self._seen) > 2 * self._keep:
            del self._seen[: -self._keep]
            self.feed.reset(self._seen)
        await self._catch_up()
