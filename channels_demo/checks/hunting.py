"""The hunt: play many made-up stories, and shrink the first that breaks a rule."""

import asyncio
import sys
from collections.abc import Callable, Iterable, Sequence
from random import Random
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

from channels_demo.checks.finding import Finding
from channels_demo.checks.rules import judge
from channels_demo.checks.story import Beat
from channels_demo.checks.subject import Subject, find_subject
from channels_demo.checks.trial import Trial
from channels_demo.checks.virtual_time import run_virtually
from channels_demo.platforms import PlatformLike
from channels_demo.toolkit.awaiting import needs_await

STORIES = 600


@needs_await
async def hunt(
    adapter: Callable[..., Any] | PlatformLike,
    platform: PlatformLike | None = None,
    *,
    stories: int = STORIES,
    seed: int = 0,
    without: str | Iterable[str] = (),
    story: Sequence[Beat] | None = None,
) -> Finding:
    """Look for a bug in an adapter class, or in a platform's own. True when nothing was found.

    The same `seed` makes the same stories. `without` names what the adapter leaves out on purpose,
    such as "forwards". With a `story`, only that one is played.
    """
    subject = find_subject(adapter, platform, without)
    if story is not None:
        return await asyncio.to_thread(play, subject, story)
    stop = Event()
    try:
        # Hypothesis and the stories' own event loops cannot run inside this one.
        return await asyncio.to_thread(search, subject, stories, seed, stop)
    finally:
        stop.set()


def play(subject: Subject, story: Sequence[Beat]) -> Finding:
    if not (isinstance(story, Sequence) and all(isinstance(beat, Beat) for beat in story)):
        raise TypeError('a story is a list of steps, such as [Say("ada", "@bot M1")]')

    async def run() -> Finding:
        trial = Trial(subject, story)
        await trial.play()
        return Finding(subject, 1, trial, judge(trial))

    return run_virtually(run)


def search(subject: Subject, count: int, seed: int, stop: Event | None = None) -> Finding:
    from hypothesis import Phase, find, settings  # Slow to import, and only the hunt needs it.
    from hypothesis.configuration import set_hypothesis_home_dir
    from hypothesis.errors import NoSuchExample

    from channels_demo.checks.stories import BACKEND, stories

    if not isinstance(count, int) or count < 1:
        raise ValueError(f"stories is how many to play, at least 1; not {count!r}")
    progress = _Progress(count)

    def breaks_a_rule(story: list[Beat]) -> bool:
        if stop and stop.is_set():
            raise asyncio.CancelledError
        is_broken = not play(subject, story)
        progress.count(is_broken)
        return is_broken

    options = settings(
        max_examples=count,
        backend=BACKEND,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        deadline=None,
    )
    home = TemporaryDirectory()  # Hypothesis would leave a cache in the user's folder.
    set_hypothesis_home_dir(home.name)
    try:
        shortest = find(stories(subject.can), breaks_a_rule, settings=options, random=Random(seed))
    except NoSuchExample:
        return Finding(subject, progress.played)
    finally:
        progress.end()
        set_hypothesis_home_dir(None)
        home.cleanup()
    return play(subject, shortest)


class _Progress:
    """One line that is written over. How it ends depends on no timing, so nbval can compare it."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.played = 0
        self._is_shrinking = False
        self._is_shown = sys.stdout.isatty() or "ipykernel" in sys.modules

    def count(self, is_broken: bool) -> None:
        if self._is_shrinking:
            return
        self.played += 1
        self._is_shrinking = is_broken
        if is_broken:
            self._show("Found a fault. Shrinking its story…")
        elif self.played % max(self.total // 20, 1) == 0:
            bar = ("█" * (20 * self.played // self.total)).ljust(20, "░")
            self._show(f"Hunting {bar} {self.played:,} of {self.total:,}")

    def end(self) -> None:
        if self._is_shown:
            print(flush=True)

    def _show(self, line: str) -> None:
        if self._is_shown:
            print(f"\r{line:<50}", end="", flush=True)
