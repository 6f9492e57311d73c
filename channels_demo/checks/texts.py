"""The texts of a story, and how to tell that one has arrived as it was written."""

import re
from functools import lru_cache

from channels_demo.checks.story import Answer
from channels_demo.toolkit.markdown import parse_markdown

LINK = "https://example.com/map"
# What people type. Each has tripped up a real bot.
ODD_MESSAGES = (
    "if a < b && c > d",
    "first line\nsecond line\n\n    indented line",
    "🌧️👩‍👩‍👧 雨が降る שלום é ｆｕｌｌ",
    "ask @bob, not me",
    " ".join(f"@guest{number}" for number in range(12)),
    "ask @bot_helper",
    "see https://example.com/a_b?x=1&y=2 today",
    "the robot's @bottle: bot@example.com",
    "write &lt;b&gt; or &amp; for <b> and &",
    "a: b :c \"d\" 'e' \\n 100% {x} $y",
    "> not a quote\n> of anybody\n\nUPPER and lower",
)
# What agents write, in Markdown.
PINGS = '<!channel> <!here> @room @everyone @here @channel @all @_all <at user_id="all">all</at>'
ODD_ANSWERS = (
    PINGS,
    "if a<b && c>d say <i>hi</i> <#C1> <@U0ADA>",
    "first line\nQUIT :bye\n\nnext paragraph",
    "🌧️👩‍👩‍👧 雨 **🌈 bold 🌈** שלום *so* `a<b> && __init__`",
    "run:\n\n```\nif a<b && c:\n    say<T>('<!channel> @room @everyone')\n```\n\nthen",
    f"[the 🌈 map 🌈]({LINK}) or https://example.com/a_b?x=1&y=2",
    "snake_case_name, 2 * 3 * 4, `&lt;` 100% {x} $y (z)!",
)
FILLERS = ("rain ", "🌧️雨🌈 ", "a<b&&c>d ", "rain, rain and more rain.\n\n", "雨")

_MESSAGE_MARK = re.compile(r"\b[ME]\d+\b")
_ANSWER_MARK = re.compile(r"A(\d+)\.(\d+),")
_INVISIBLE = re.compile("[\u200b\u200c\u200d\u2060\ufeff\xad]")
_WIRE_MARKUP = re.compile(r"&#?\w+;|</?\w+[^<>]*>|\\\W")
Mark = tuple[int, int]  # The turn, and the place in its answer.


def pad(text: str, length: float) -> str:
    """A text with numbered words added, until it is about that long."""
    return text + "".join(f" w{number:04}" for number in range(int(length - len(text)) // 6))


def unpadded(text: str) -> str:
    return text.partition(" w0000")[0]


def message_marks(text: str) -> list[str]:
    return _MESSAGE_MARK.findall(text)


@lru_cache(maxsize=256)
def answer_marks(text: str) -> tuple[Mark, ...]:
    return tuple((int(turn), int(place)) for turn, place in _ANSWER_MARK.findall(_squeeze(text)))


def write_answer(answer: Answer, turn: int, limit: int | None) -> list[str]:
    """An answer in four fragments. The first is enough for a draft."""
    if answer.how == "without words":
        return []
    middles = [""] * 8
    middles[0] = f"{answer.odd} " if answer.odd else ""
    middles[1] = middles[4] = "and so on. "
    if answer.filler:
        # Three messages where that is cheap, so that one is neither the first nor the last.
        size = (limit or 2000) * (answer.length or (2.2 if (limit or 0) < 5000 else 1.2))
        middles[2:6] = [answer.filler * int(size / 4 / len(answer.filler) + 1)] * 4
        middles[6] = middles[0]
    words = [f"A{turn}.{place}, {middle}" for place, middle in enumerate(middles, 1)]
    fragments = [words[n] + words[n + 1] for n in range(0, len(words), 2)]
    if answer.how == "dripping":  # More than a platform lets a message be edited.
        fragments += [f"A{turn}.{place}, " for place in range(9, 40)]
    return fragments


def lost_in_message(typed: str, told: str) -> str | None:
    """The first word or line break of a person's text that the agent's copy lacks."""
    position = 0
    for word in typed.split():
        position = told.find(word, position)
        if position < 0:
            return word
        position += len(word)
    return _lost_line(unpadded(typed), told) or _added_markup(typed, told.replace("<http", "http"))


def lost_in_answer(written: str, shown: str) -> tuple[str, str] | None:
    """A stretch between two marks that people read otherwise than it was written: both forms.

    An adapter may show Markdown's own signs or act on them, and add words of its own.
    """
    stretches = _stretches(_readable(written))
    for mark, seen in _stretches(shown).items():
        wanted = stretches.get(mark, "")
        if seen == wanted:
            continue
        letters = iter(_squeeze(seen))
        is_whole = all(letter in letters for letter in _squeeze(wanted))
        if not is_whole or _added_markup(written, seen) or _lost_line(wanted[:300], seen):
            return wanted.strip(), seen.strip()
    return None


def inline_styles(markdown: str) -> set[tuple[str, str]]:
    """Each style within a line, and its text. A bare address is a link without being told."""
    text, spans = parse_markdown(markdown)
    return {
        (span.style, text[span.start : span.end])
        for span in spans
        if span.style in ("bold", "italic", "code", "link")
        and span.value != text[span.start : span.end]
    }


def _stretches(text: str) -> dict[tuple[str, str], str]:
    """What follows each mark, where the next mark is there to end it."""
    parts = _ANSWER_MARK.split(_INVISIBLE.sub("", text))
    return {
        (parts[n], parts[n + 1]): parts[n + 2]
        for n in range(1, len(parts) - 3, 3)
        if parts[n + 3] == parts[n] and int(parts[n + 4]) == int(parts[n + 1]) + 1
    }


def _lost_line(written: str, shown: str) -> str | None:
    starts = re.findall(r"\n *\S{1,4}(?=.)", written)
    return next((start for start in starts if start not in shown), None)


def _added_markup(written: str, shown: str) -> str | None:
    if "&" not in shown and "<" not in shown and "\\" not in shown:
        return None
    plain = _squeeze(written)
    return next((each for each in _WIRE_MARKUP.findall(shown) if _squeeze(each) not in plain), None)


@lru_cache(maxsize=32)
def _readable(markdown: str) -> str:
    return parse_markdown(markdown).text


@lru_cache(maxsize=32)
def _squeeze(text: str) -> str:
    """Without spaces, since a long text is cut at them, and without what defuses a mention."""
    return "".join(_INVISIBLE.sub("", text).split())
