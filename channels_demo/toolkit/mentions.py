"""The bot's name in a message: it goes where it only calls the bot, and stays in a sentence.

Inside code it is no mention at all: people paste logs and show each other how to use the bot.
"""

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
# A backtick straight after a letter may be an apostrophe or a part of a nick, so it opens only code
# that has no spaces.
_CODE = re.compile(r"```(?s:.*?)```|(?<![A-Za-z0-9`])(?:``.+?``|`[^`\n]+`)|(?<!`)`[^`\s]+`")


def mask_code(text: str) -> str:
    """The text with all that is between backticks turned into backticks. Positions stay valid."""
    return _CODE.sub(lambda code: "`" * len(code[0]), text) if "`" in text else text


def split_mentions(name: re.Pattern[str], text: str) -> list[str]:
    """Text and matches of `name` in turn, as `without_address` takes them. Code is only text."""
    parts = []
    at = 0
    for found in name.finditer(mask_code(text)):
        parts += [text[at : found.start()], text[found.start() : found.end()]]
        at = found.end()
    return [*parts, text[at:]]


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
