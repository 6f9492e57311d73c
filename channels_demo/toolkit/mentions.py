"""The bot's name in a message: it goes where it only calls the bot, and stays in a sentence."""

import re
from collections.abc import Sequence

_NO_WORDS = re.compile(r"(?:\W*\s)?")  # Nothing, or an emoji.
_SET_OFF = r"[:,，：]\s*|!(?!\S)\s*|\s*$|\s+(?=[/!]\w)"
_AFTER_NAME = re.compile(_SET_OFF)
_AFTER_MENTION = re.compile(rf"{_SET_OFF}|(?!['’]s\b|\s+(?:and|or)\s+<?@)\s*")
_FULL_STOP = re.compile(r"[\s.!?。！？]*")
# "any news, @bot?" and "thanks @bot" call it. "who is @bot?" is about it.
_BEFORE_LAST = re.compile(
    r"(?:[,.!?，。！？\n]|\b(?:hi|hey|hello|thanks|thank you|please))[ \t]*\Z", re.IGNORECASE
)


def without_address(parts: Sequence[str], *, bare: bool = False) -> str:
    """The text for the agent. `parts` alternate text and the bot's name, as `re.split` gives them.

    A `bare` name is an ordinary word, not marked as a mention, so only punctuation makes it a call.
    """
    after = _AFTER_NAME if bare else _AFTER_MENTION
    text = parts[0]
    at = 1
    while at < len(parts) and (not text or _NO_WORDS.fullmatch(text)):
        if not (gap := after.match(parts[at + 1])):
            break
        text += parts[at + 1][gap.end() :]
        at += 2
    if at < len(parts):
        text += "".join(parts[at:-2])
        name, end = parts[-2:]
        is_command = text.startswith("/") and len(text.split(maxsplit=1)) == 1
        if _FULL_STOP.fullmatch(end) and (is_command or _BEFORE_LAST.search(text[-20:])):
            text = text.rstrip().rstrip(",，")
            name = ""
        text += name + end
    return text.strip()
