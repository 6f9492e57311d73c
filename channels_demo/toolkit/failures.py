"""What an error says about trying again, and how to log it without people's words."""

import json
import re
from collections.abc import Iterable
from typing import Literal
from urllib.parse import quote

from kernel import ContractError, NotDispatchedError, PermanentError
from kernel.errors import causes

Outlook = Literal["permanent", "outage", "unknown"]

# A 500 is left out: servers also give it for one request that they cannot digest.
_BUSY_OR_AWAY = {408, 429, 502, 503, 504, 529}
# HTTP clients name their errors for a connection that could not be made like this.
_NO_CONNECTION = re.compile(r"Connect(or)?(Error|Timeout)$")


def outlook(error: BaseException) -> Outlook:
    """Will it fail again, pass by itself, or is that unknown? The errors behind it count too."""
    chain = list(causes(error))
    if any(isinstance(each, PermanentError | ContractError) for each in chain):
        return "permanent"
    for each in chain:
        status = getattr(each, "status_code", None) or getattr(each, "status", None)
        if isinstance(status, int) and status >= 400:
            if status in _BUSY_OR_AWAY:
                return "outage"
            return "unknown" if status >= 500 else "permanent"
        if isinstance(each, ConnectionError | NotDispatchedError):
            return "outage"
        if _NO_CONNECTION.search(type(each).__name__):
            return "outage"
    return "unknown"


def without_words(text: str, private: Iterable[str]) -> str:
    """Mask each word that also stands in a private text.

    An error may quote its input cut short, escaped or reflowed, so whole texts cannot be matched.
    """
    said = "\n".join(private).encode(errors="replace").decode()
    spellings = " ".join([said, ascii(said), json.dumps(said), ascii(said.encode()), quote(said)])
    spellings = spellings.casefold()
    short_words = set(re.findall(r"\b\w\w?\b", spellings))

    def mask(match: re.Match[str]) -> str:
        word = match[0].casefold()
        is_private = word in short_words if len(word) < 3 else word in spellings
        return "…" if is_private else match[0]

    return re.sub(r"…(?:\W*…)+", "…", re.sub(r"\w+", mask, text[:2000]))
