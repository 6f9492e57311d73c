"""What can go wrong, and what each error says about trying again."""

from collections.abc import Iterator


class ContractError(TypeError):
    """An adapter, agent or hook has the wrong shape. The message says what to write instead."""


class ConfigError(ValueError):
    """A settings file cannot be used. The message names the file and the key."""


class StoreError(Exception):
    """A store cannot be opened, read or written. The message names the file and the cause."""


class NotDispatchedError(Exception):
    """Raise from `deliver` when the platform certainly shows nothing, so a retry is safe."""


class PermanentError(Exception):
    """Raise from an agent or a hook when trying again cannot help."""


class RefusedError(NotDispatchedError, PermanentError):
    """The platform shows nothing and will refuse again, as when a person has blocked the bot."""


class RateLimitedError(NotDispatchedError):
    """The platform refused a call and said how many seconds to wait."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(f"rate limited for {retry_after:g} s")
        self.retry_after = retry_after


def wrong_return(name: str, value: object, instead: str) -> ContractError:
    """The error for a hook that returned the wrong kind of thing."""
    found = "None" if value is None else f"a value of type {type(value).__name__}"
    return ContractError(f"{name}() returned {found}; return {instead}")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and each that it was raised from, since an inner one may say whether to retry."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
