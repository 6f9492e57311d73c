"""What can go wrong, and how to say so without repeating a secret."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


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


def is_permanent(error: BaseException | None) -> bool:
    """Is it a `PermanentError`, or did one cause it?"""
    return error is not None and (
        isinstance(error, PermanentError) or is_permanent(error.__cause__)
    )


_SECRET = re.compile(
    r"""(?ix)
      \b(?:xox[a-z]|xapp|sk|syt|mct|gh[pousr])[-_][\w.-]{6,}     # well-known token prefixes
    | (?<!\d)\d{5,}(?::|%3A)[\w-]{20,}                           # number:secret bot tokens
    | (?<=bearer\s)\S+ | (?<=://)[^\s/@]+(?=@)                   # credentials in headers and URLs
    | (?:(?<=token[=:])|(?<=secret[=:])|(?<=password[=:])|(?<=key=)|(?<=[_-]key:))\s?[^\s&]+
    | (?:(?<=token":)|(?<=secret":)|(?<=password":)|(?<=[_-]key":))\s?"[^"]*"?
    | \b(?-i:AKIA|AIza|eyJ)[\w.-]{16,}                           # cloud keys and signed tokens
    | \b(?=[a-z]{0,31}\d)[a-z\d]{32,}                            # anything long and random
    """
)
# The pattern above is slow. This one finds something wherever it would, and rules out most text.
_MAY_BE_SECRET = re.compile(r"[-_=:%]|(?i:bearer)|AKIA|AIza|eyJ|\b\w{32}")


def redact(text: str) -> str:
    """Mask whatever looks like a credential."""
    return _SECRET.sub("***", text) if _MAY_BE_SECRET.search(text) else text


FIELDS: dict[str, Iterable[str]] = {}  # The field names of each of our models, by its title.


def describe(error: BaseException) -> str:
    """One safe line about an error. Validation errors name their fields, never their input."""
    if not isinstance(error, ValidationError):
        return redact(f"{type(error).__name__}: {error}").removesuffix(": ")
    return redact(f"{error.title.rpartition('.')[2]}: {list_problems(error)}")


def list_problems(error: ValidationError) -> str:
    """The first few problems, each as `dotted.key: what is wrong`."""
    problems = []
    for problem in error.errors()[:5]:
        key, message = ".".join(map(str, problem["loc"])), problem["msg"]
        if problem["type"] == "extra_forbidden":
            fields = FIELDS.get(error.title, ())
            message = f"no such field{did_you_mean(key, fields)}"
        problems.append(f"{key}: {message.removeprefix('Value error, ')}".removeprefix(": "))
    return "; ".join(problems)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A hint to append to an error about `name`, or nothing when no known name is close."""
    close = get_close_matches(name.lower(), known, n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
