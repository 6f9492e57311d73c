"""Checks with events that Slack, Telegram and Matrix send, and their simulators do not make.

Each platform's module lists functions, whose docstrings state a fact about that platform:

- `WORDINGS` change an event in place into another shape of the same message;
- `NOTICES` make events about a message that change nothing in it;
- `RARE_WORDINGS` and `EXTRAS` try what only the packaged adapter is known to handle.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from channels_demo.checks.quirks import matrix, slack, telegram
from channels_demo.checks.scenario import ExpectationError, Scenario, check
from channels_demo.checks.story import SLOW, Notice, Reword, Say, Wording
from channels_demo.checks.texts import LINK
from channels_demo.platforms import PACKAGED
from channels_demo.toolkit.simulator import UnsupportedError

_KNOWN = {PACKAGED["slack"]: slack, PACKAGED["telegram"]: telegram, PACKAGED["matrix"]: matrix}


@check("quirks")
async def other_wordings_are_understood(t: Scenario) -> None:
    """A message is the same message in each of the shapes that the platform commonly gives it."""
    await _try_each(t, say_everything, _quirks(t).WORDINGS)


@check("quirks")
async def notices_change_nothing(t: Scenario) -> None:
    """A pin, a preview or a forged edit starts no turn, and leaves the conversation as it was."""
    await _try_each(t, _interrupt, _quirks(t).NOTICES)


@check("quirks")
async def rare_messages_are_understood(t: Scenario) -> None:
    """Cards, polls, older clients and the like are read, as the packaged adapter reads them."""
    quirks = _quirks(t)
    with t.optional("rare messages"):
        await _try_each(t, say_everything, quirks.RARE_WORDINGS)
        for extra in quirks.EXTRAS:
            with _blamed_on(extra), suppress(UnsupportedError):  # It may be left out by `without`.
                await extra(t.anew())


def _quirks(t: Scenario) -> ModuleType:
    if t.subject.platform not in _KNOWN:
        raise UnsupportedError(f"the checks know no quirks of {t.sim.platform}")
    return _KNOWN[t.subject.platform]


async def _try_each(
    t: Scenario, play: Callable[[Scenario, Any], Awaitable[None]], quirks: Iterable[Any]
) -> None:
    """The stories are first played with no quirk, so that none is blamed for another fault."""
    await play(t, _nothing)
    for quirk in quirks:
        with _blamed_on(quirk):
            await play(t, quirk)


def _nothing(*given: object) -> list[Any]:
    """Nothing unusual."""
    return []


@contextmanager
def _blamed_on(quirk: object) -> Iterator[None]:
    """The advice for a failure in here is the quirk's fact."""
    try:
        yield
    except ExpectationError as error:
        fix = f"Allow for this: {quirk.__doc__}"
        raise ExpectationError(error.fault._replace(fix=fix)) from None


async def say_everything(t: Scenario, wording: Wording) -> None:
    """Talk, a mention, a DM, a reply and files, each after a message in the usual shape."""
    reword = Reword(wording)
    for thread in t.threads:
        await t.play(
            Say("ada", "@bot M1", thread=thread),
            reword,
            Say("bob", f"M2 see {LINK}", room="random"),
            Say("ada", "@bot M3 ask @bob", room="random"),
            Say("ada", f"@bot M4 see {LINK}", thread=thread, answer=SLOW),
        )
    await t.play(reword, Say("ada", "M1 a < b", room="dm"))
    if "replies" in t.can:
        await t.play(Say("ada", "@bot M1"), reword, Say("bob", "M2", reply_to=1, at_answer=True))
        await t.play(reword, Say("bob", "M1"), Say("ada", "@bot M2", reply_to=1))
    for name in ("radar.png", "song.mp3", "clip.mp4") if "files" in t.can else ():
        await t.play(reword, Say("ada", "@bot M1", attach=(name,)))
        await t.play(reword, Say("ada", "", room="dm", attach=(name,)))


async def _interrupt(t: Scenario, make: Any) -> None:
    """A notice comes between a message and the next turn: in a DM, in history, and in a quote."""
    notice = Notice(make, 1)
    await t.play(Say("ada", "M1", room="dm"), notice, Say("ada", "M2", room="dm"))
    talk = Say("bob", f"M1 {LINK}")
    await t.play(talk, notice, Say("bob", "@bot M2"))
    if "replies" in t.can:
        await t.play(talk, notice, Say("ada", "@bot M2", reply_to=1))
