"""What is on trial: an adapter, its platform, and what that platform's simulator can do."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from channels_demo.platforms import PACKAGED, Platform, PlatformLike, find_platform, platform_names
from channels_demo.toolkit.clock import START, SimClock
from channels_demo.toolkit.scene import File
from channels_demo.toolkit.simulator import Simulator, UnsupportedError
from kernel import ContractError
from kernel.extras.safe_text import did_you_mean

_ON_ANY_PLATFORM = (
    "uploads",
    "choices",
    "restarts",
    "thread history",
    "moved rooms",
    "rare messages",
)
# What an adapter may leave out on purpose, so that no story has it and no rule asks for it.
OPTIONAL = (
    *("threads", "replies", "forwards", "files", "albums", "edits", "deletions"),
    *("names", "times", "pastes", *_ON_ANY_PLATFORM),
)


class Subject(NamedTuple):
    adapter: Callable[..., Any]
    platform: Platform
    without: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return str(getattr(self.adapter, "__name__", "The adapter"))

    @property
    def is_packaged(self) -> bool:
        """Is it the packaged adapter for its platform, or a class that inherits from that?"""
        packaged = PACKAGED.get(self.platform.name)
        return bool(packaged and packaged.adapter in getattr(self.adapter, "__mro__", ()))

    @property
    def can(self) -> frozenset[str]:
        return _abilities(self.platform) - set(self.without)


def find_subject(
    adapter: Any, platform: PlatformLike | None, without: str | Iterable[str] = ()
) -> Subject:
    """`adapter` is a class, or a platform that stands for its own."""
    left_out = (without,) if isinstance(without, str) else tuple(without)
    if unknown := [name for name in left_out if name not in OPTIONAL]:
        hint = did_you_mean(unknown[0], OPTIONAL)
        raise LookupError(f"cannot do without {unknown[0]!r}{hint}; try: {', '.join(OPTIONAL)}")
    if isinstance(adapter, str | Platform):
        platform = platform or adapter
        adapter = find_platform(adapter).adapter
    if platform is None:
        platform = getattr(adapter, "channel", None)
        if platform not in (names := platform_names()):
            raise ContractError(f"name a platform ({', '.join(names)}), or pass one of your own")
    return Subject(adapter, find_platform(platform), left_out)


@lru_cache(maxsize=32)
def _abilities(platform: Platform) -> frozenset[str]:
    """The simulator's features, and more that are found by trying it."""
    attempts: dict[str, Callable[[Simulator], object]] = {
        "edits": lambda sim: sim.edit(sim.say("ada", "hi"), "ho"),
        "deletions": lambda sim: sim.delete(sim.say("ada", "hi")),
        "reactions": lambda sim: sim.react("bob", sim.say("ada", "hi")),
        "joins": lambda sim: sim.join("eve"),
        "refusals": lambda sim: sim.refusal(None),
        "token refusals": lambda sim: sim.token_refusal(),
        "server errors": lambda sim: sim.server_error(),
    }

    def events(text: str = "hi", later: int = 0, name: str = "Ada", file: str = "") -> list[Any]:
        sim = platform.simulate(clock=SimClock(START + later))
        ada = sim.person("ada")
        ada.display_name = name
        files = [File(*file.split())] if file else []
        return sim.message_events(sim.add_post(sim.room("general"), ada, text, files=files))

    # No rule may ask for what the events do not say.
    plain = events()
    found = {name: _works(attempt, platform.simulate()) for name, attempt in attempts.items()}
    found["lines"] = len(events(text="hi\nthere")) == len(plain)
    found["pastes"] = len(events(text="word " * (platform.simulator.limit or 0))) > len(plain)
    found["times"] = events(later=3600) != plain
    found["names"] = events(name="Countess") != plain
    if "files" in platform.simulator.features:
        with_file = events(file="a.pdf 1")
        found["captions"] = len(with_file) == len(plain)
        found["file names"] = events(file="b.pdf 1") != with_file
        found["file ids"] = events(file="a.pdf 2") != with_file
    always = {*_ON_ANY_PLATFORM, "failures", *platform.simulator.features}
    return frozenset(always | {name for name, works in found.items() if works})


def _works(attempt: Callable[[Simulator], object], sim: Simulator) -> bool:
    try:
        attempt(sim)
    except UnsupportedError:
        return False
    return True
