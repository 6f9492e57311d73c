r"""Markdown as language models write it, with addresses, paths, maths and regexes unfenced.

CommonMark reads `2*3*4` as emphasis and `\.` as an escape, and deletes the marks. These rules keep
them. In doubt they keep too: a stray asterisk costs less than a wrong number or a dead link.
"""

import re
from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline, emphasis

MAX_FORMULA_LINES = 100

# The rest of a word, short of the marks and punctuation that may close around it.
_REST = r"""(?:(?:(?!\*\*)[!-;=-_a-~])+(?<![*_~.,:;!?)"']))?"""
# What is taken as it stands, by its first character.
_LITERAL = {
    ":": rf"(?<=[a-zA-Z])://(?![!-~]{{0,200}}\\_){_REST}",  # Unless its writer has escaped it.
    "$": r"""
        \$\$[^$`]+\$\$
        | (?<!\w)\$(?![\s*])[^$`\n]+(?<!\s)\$(?!\w)  # But not from $5 to $10.
    """,
    "\\": rf"""
        \\\((?:(?!\\\()[^`])+?\\\)
        | \\\[(?![\w,.-]+\\\])(?:(?!\\\[)[^`])+?\\\]  # But \[1\] is a citation.
        # One backslash that escapes nothing makes its whole word a path or a regex.
        | (?:(?<=\b[A-Za-z]:)|(?=\S{{0,80}}?\\(?:[^\W_]|\\)))\\{_REST}
        | (?<=[ ])\\(?=\n)  # A shell command goes on.
        # An escape is real only before what could have been markup.
        | (?!^\\[-+=]|(?<=\d)\\[.)][ ]|\\\$\d)\\(?![][*_`~<>#&|\n])
    """,
    "*": r"""
        (?<=[^\W_]|[])}])\*(?=[^\W_]|[(\[{\\])  # 2*3, (a)*(b)
        | (?<=[A-Za-z0-9)\]])\*\*(?=\d)  # x**2
        | (?<=[(\[{])\*+(?=[])},]) | (?<=\^)\*(?!\*)  # count(*), x^*
        | (?<=")\*(?=") | (?<=')\*(?=')
        | (?<=[/\\])\*+(?=[/\\]) | (?<=/)\*(?!\*) | \*\*(?=/\*(?!\*)) | (?<!\S)\*(?=[./])  # Globs.
        | (?<=[(^]\.)\*(?!\*) | (?<=\.)\*(?=[\w?$])  # Regexes.
    """,
    "_": r"""
        __[a-z][a-z0-9]*(?:_[a-z0-9]+)*__(?!_)  # __init__
        | (?<=[])}/.])_+(?=[^\W_]|[({])  # {x}_{i}, self._cache
    """,
}
_PATTERNS = {mark: re.compile(form, re.VERBOSE | re.MULTILINE) for mark, form in _LITERAL.items()}
_POWER = re.compile(r"(?<=[A-Za-z0-9)\]])\*\*(?![a-z]{2,}\*\*)[A-Za-z(]")
_FORMULA_ENDS = {"$$": "$$", "\\[": "\\]"}


def build_parser(max_nesting: int) -> MarkdownIt:
    parser = MarkdownIt("js-default", {"maxNesting": max_nesting})
    # With references on, a list of sources such as "[1]: https://..." would vanish.
    parser.disable(["reference", "linkify", "html_inline", "html_block"])
    parser.inline.ruler.after("text", "literal", _literal)
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.block.ruler.after("fence", "formula", _formula, {"alt": ["paragraph"]})
    return parser


def _literal(state: StateInline, silent: bool) -> bool:
    pattern = _PATTERNS.get(state.src[state.pos])
    # A silent pass looks for the end of a link's label, which an address must not swallow.
    if silent or not (pattern and (found := pattern.match(state.src, state.pos, state.posMax))):
        return False
    state.push("text", "", 0).content = found[0]
    state.pos = found.end()
    return True


def _emphasis(state: StateInline, silent: bool) -> bool:
    """The library's rule, with a second opinion on which asterisks open and close."""
    text, start = state.src, state.pos
    if text[start] not in "*_" or not emphasis.tokenize(state, silent):
        return False
    before, after = text[start - 1 : start] or " ", text[state.pos : state.pos + 1] or " "
    if text[start] == "_" or before.isspace() or after.isspace():
        return True
    # Chinese and Japanese put no space after the punctuation that ends a bold phrase.
    is_wide = east_asian_width(before) in "WF" or east_asian_width(after) in "WF"
    for mark in state.delimiters[start - state.pos :]:
        if is_wide:
            mark.open = mark.close = True
        elif _POWER.match(text, start):  # x**y
            mark.open = False
    return True


def _formula(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Maths on lines of its own, where "=" underlines no heading and "-" starts no list."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()

    if not state.src.startswith(("$$", "\\["), state.bMarks[first] + state.tShift[first]):
        return False
    if not (closer := _FORMULA_ENDS.get(line(first))):
        return False
    for last in range(first + 1, min(end, first + MAX_FORMULA_LINES)):
        if line(last) in ("", "\\[") or line(last).startswith(("```", "~~~")):
            break
        if line(last).endswith(closer):
            if not silent:
                lines = state.getLines(first, last + 1, state.blkIndent, False)
                state.push("formula", "", 0).content = lines
                state.line = last + 1
            return True
    return False
