"""G4: errors and messages as a log may show them, without credentials or a model's input."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError

PREVIEW_LENGTH = 40
_SECRET = re.compile(
    r"""(?ix)
      \b(?:xox[a-z]|xapp|sk|syt|mct|gh[pousr])[-_][\w.-]{6,}     # well-known token prefixes
    | (?<!\d)\d{5,}(?::|%3A)[\w-]{20,}                           # number:secret bot tokens
    | (?<=bearer\s)\S+ | (?<=://)[^\s/@]+(?=@)                   # credentials in headers and URLs
    | (?:(?<=token[=:])|(?<=secret[=:])|(?<=password[=:])|(?<=key=)|(?<=[_-]key:))\s?[^\s&]+
    | (?:(?<=token":)|(?<=secret":)|(?<=password":)|(?<=[_-]key":))\s?"[^"]*"?
    | \b(?-i:AKIA|AIza|eyJ)[\w.-]{16,}                           # cloud keys and signed tokens
    | (?P<id>(?<!\w)[!$][\w-]{43}(?![\w-]))                      # a room or event id, which stays
    | \b(?=[a-z]{0,31}\d)[a-z\d]{32,}                            # anything long and random
    """
)
# The pattern above is slow. This one finds something wherever it would, and rules out most text.
_MAY_BE_SECRET = re.compile(r"[-_=:%]|(?i:bearer)|AKIA|AIza|eyJ|\b\w{32}")


def redact(text: str) -> str:
    """Mask whatever looks like a credential."""
    if not _MAY_BE_SECRET.search(text):
        return text
    return _SECRET.sub(lambda found: found["id"] or "***", text)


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
        key = ".".join(map(str, problem["loc"]))
        message = problem["msg"]
        if problem["type"] == "extra_forbidden":
            fields = FIELDS.get(error.title, ())
            message = f"no such field{did_you_mean(key, fields)}"
        problems.append(f"{key}: {message.removeprefix('Value error, ')}".removeprefix(": "))
    return "; ".join(problems)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A hint to append to an error about `name`, or nothing when no known name is close."""
    known = list(known)
    longer = [each for each in known if each.endswith(f"_{name}")]  # Its start was left out.
    close = get_close_matches(name.lower(), longer or known, n=1, cutoff=0 if longer else 0.6)
    return f" (did you mean {close[0]!r}?)" if close else ""


def make_preview(text: str) -> str:
    """The start of a text, on one line and without credentials."""
    # Redact more than is shown, so that a token is not cut down to something unrecognisable.
    start = " ".join(redact(text[: PREVIEW_LENGTH + 40]).split())
    return start[:PREVIEW_LENGTH] + ("…" if len(text) > PREVIEW_LENGTH else "")
