"""What an agent says, without what is not meant for people: its reasoning, and NO_REPLY.

A stream may be split anywhere, so an end that could be the start of either is held back until more
has come. Code keeps both, and so does a sentence that only speaks of one.
"""

import math
import re

from kernel.delivery.contract import NO_REPLY, Payload
from kernel.extras.blocks import MIN_BLOCK, Blocks

_NAMES = r"(?:\w{1,20}:)?(?:think|thinking|thoughts?|reasoning|scratchpad|reflection)"
# Mistral's and Moonshot's models use other brackets. "[Thinking]" is an ordinary label.
_TAG = rf"(?i:</?(?P<name>{_NAMES})(?: [^<>\n]{{0,60}})?>)|\[/?THINK\]|◁/?think▷"
_MAY_HAVE_TAG = re.compile(r"[<◁]|THINK\]")
_BEFORE = r"""[*_~"'“(\[（「『【]{0,4}"""  # Emphasis and punctuation that belong to the token.
_AFTER = r"""[*_~"'”)\].!:;,。…！，、）」』】]{0,8}+"""
_SPELLINGS = (NO_REPLY, NO_REPLY.replace("_", r"\_"))  # A model may escape it as Markdown.
_WORD = f"(?:{'|'.join(map(re.escape, _SPELLINGS))})"
_TOKEN = rf"(?P<token>{_BEFORE}{_WORD}{_AFTER})(?![\w@]| [^\W\dA-Z_])"
_CODE = r"(?P<ticks>`++)(?:[^\n]{1,1000}?(?<!`)(?P=ticks)(?!`))?"
_WHOLE = re.compile(f"{_TAG}|{_TOKEN}|{_CODE}")

_STARTS = "|".join(re.escape(word[:length]) for word in _SPELLINGS for length in range(len(word)))
_UNFINISHED = (
    r"</?(?:\w[^<>\n]{0,100})?",
    r"\[/?[THINK]{0,5}|◁/?[think]{0,5}",
    rf"{_BEFORE}(?:{_WORD}{_AFTER} ?|{_STARTS})",
    r"(?P<open>`++)(?:(?!(?<!`)(?P=open)[^`])[^\n]){0,1010}",
)
_SO_FAR = re.compile(rf"(?P<held>(?:{'|'.join(_UNFINISHED)})\Z)|{_WHOLE.pattern}")
_MID_SENTENCE = re.compile(r"""\w \Z|["'“(]\Z""")
_MID_NAME = re.compile(r"[A-Z0-9_/]\Z")
_PUNCTUATION = " \t\r\n*_~`\"'“”()[]<>#.!?:;,。…-–—！？，、（）「」『』【】"


class Speech:
    """Takes an agent's fragments, and gathers what people may see of them into blocks."""

    def __init__(self, min_block: float = MIN_BLOCK) -> None:
        self.blocks = Blocks(min_block)
        self.has_cut = False  # Something was left out.
        self._done: list[str] = []
        self._held = ""
        self._before = ""  # The last two characters that were let through.
        self._closing: re.Pattern[str] | None = None  # The tag that ends the current reasoning.
        self._doubtful: list[str] = []  # What follows a tag in mid-sentence, unless it is closed.
        self._is_silent = False

    def add(self, fragment: str) -> list[str]:
        """Take more text, and return the blocks that it completes."""
        self._read(self._held + fragment, _SO_FAR)
        done, self._done = self._done, []
        return done

    def flush(self) -> str:
        """End the block here. Reasoning that is still open stays so."""
        self._read(self._held, _WHOLE)
        if self._doubtful:  # It was never closed, so the sentence only spoke of it.
            tag, *rest = self._doubtful
            self._doubtful = []
            self._closing = None
            self._let_through(tag)
            self._read("".join(rest) + self._held, _WHOLE, may_doubt=False)
        self._held = ""
        text = "\n\n".join([*self._done, self.blocks.flush()])
        is_silent = self._is_silent and not text.strip(_PUNCTUATION)
        self._done = []
        self._before = ""
        self._is_silent = False
        return NO_REPLY if is_silent else text

    def go_on(self, block: Payload) -> Payload:
        """A block that the agent has cut itself. Reasoning may run on from one to the next."""
        if not (self._closing or _MAY_HAVE_TAG.search(block.text)):
            return block
        self._read(block.text, _WHOLE)
        return block.with_text(self.flush())

    def _read(self, text: str, pattern: re.Pattern[str], may_doubt: bool = True) -> None:
        at = 0
        while at < len(text):
            if self._closing:
                at = self._skip_reasoning(text, at, self._closing)
                if self._closing:
                    break
                continue
            found = pattern.search(text, at)
            start = found.start() if found else len(text)
            self._let_through(text[at:start])
            at = start
            if not found or found.lastgroup == "held":
                break
            self._judge(found, may_doubt)
            at = found.end()
        self._held = text[at:]

    def _judge(self, found: re.Match[str], may_doubt: bool) -> None:
        is_mid_sentence = _MID_SENTENCE.search(self._before)
        is_closing = found[0][1:2] == "/"
        if found["ticks"] or self.blocks.is_in_code:
            self._let_through(found[0])
        elif found["token"] and not _is_a_word(found[0], self._before):
            self.has_cut = self._is_silent = True
        elif found["token"] or (is_mid_sentence and (is_closing or not may_doubt)):
            self._let_through(found[0])
        elif is_closing:  # Some models are given the opening tag, and write only this one.
            self.blocks.flush()
            self._done = []
            self._before = ""
            self.has_cut = True
        else:
            self._closing = _closing_tag(found)
            self._doubtful = [found[0]] if is_mid_sentence else []
            self.has_cut = True

    def _skip_reasoning(self, text: str, at: int, closing: re.Pattern[str]) -> int:
        if found := closing.search(text, at):
            self._closing = None
            self._doubtful = []
            return found.end()
        end = max(at, len(text) - len(closing.pattern))  # The tag may have begun.
        if self._doubtful:
            self._doubtful.append(text[at:end])
        return end

    def _let_through(self, text: str) -> None:
        if self.has_cut and not self._before:
            text = text.lstrip()
        self._done += self.blocks.add(text)
        self._before = (self._before + text[-2:])[-2:]


def _closing_tag(opening: re.Match[str]) -> re.Pattern[str]:
    if name := opening["name"]:  # A model may open with "think", and close with "thinking".
        return re.compile(rf"</{name.lower().removesuffix('ing')}(?:ing)? ?>", re.IGNORECASE)
    return re.compile(re.escape(f"{opening[0][0]}/{opening[0][1:]}"))


def _is_a_word(token: str, before: str) -> bool:
    """Is this NO_REPLY part of a longer name, or of a sentence that quotes it or ends with it?"""
    has_punctuation = token.rstrip("*_~") != token.rstrip(_PUNCTUATION)
    return bool((has_punctuation and _MID_SENTENCE.search(before)) or _MID_NAME.search(before))


def is_silence(text: str) -> bool:
    return text.strip(_PUNCTUATION).replace("\\", "").upper() == NO_REPLY


def spoken(text: str) -> str:
    """A whole text as people may see it. It is NO_REPLY if that was all that it said."""
    if "_REPLY" not in text and not _MAY_HAVE_TAG.search(text):
        return text
    speech = Speech(math.inf)
    speech.add(text)
    said = speech.flush()
    return said if speech.has_cut else text
