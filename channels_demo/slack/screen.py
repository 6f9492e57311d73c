"""Mrkdwn as Slack's client shows it. The simulator uses this, and not the adapter's own reader."""

import re
from collections.abc import Mapping
from html import unescape

_CODE = re.compile(r"```\n?(.+?)\n?```|(?<![\w\xad])`([^`\n]+)`(?![\w\xad])", re.DOTALL)
_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_STYLE = re.compile(r"(?<![^\W_])(?<!\xad)([*_~])(?=\S)([^\n]{0,4000}?\S)\1(?![^\W_]|\xad)")
_QUOTE = re.compile(r"^(?:>|&gt;) ?", re.MULTILINE)
_BROADCAST = re.compile(r"<!(?:channel|here|everyone|group)(?:\|[^<>]*)?>")
_TYPED_BROADCAST = re.compile(r"(?<!\w)@(?:channel|here|everyone)\b")
_ENTITY = re.compile("&(?:amp|lt|gt);")


def display(
    mrkdwn: str, names: Mapping[str, str], *, styled: bool = True, links_names: bool = False
) -> tuple[str, bool]:
    """The words that people read, and whether the whole room is notified."""
    pings = _BROADCAST.search(mrkdwn) or (links_names and _TYPED_BROADCAST.search(mrkdwn))
    held: list[str] = []

    def hold(text: str) -> str:
        """Set code and links aside, since marks inside them are not formatting."""
        held.append(text)
        return f"\0{len(held) - 1}\0"

    def spell(token: re.Match[str]) -> str:
        sigil, id = token[1][0], token[1][1:]
        if sigil in "@#!":
            return sigil.replace("!", "@") + names.get(id, id)
        return token[2] or token[1]

    text = _TOKEN.sub(lambda token: hold(spell(token)), mrkdwn.replace("\0", ""))
    if styled:
        text = _QUOTE.sub("", _CODE.sub(lambda code: hold(code[1] or code[2]), text))
        for _ in "*_~":  # Styles nest.
            text = _STYLE.sub(r"\2", text)
    for _ in range(2):  # Code can hold a link.
        text = re.sub("\0([0-9]+)\0", lambda place: held[int(place[1])], text)
    text = _ENTITY.sub(lambda entity: unescape(entity[0]), text)
    return re.sub("[\u200b\xad]", "", text), bool(pings)
