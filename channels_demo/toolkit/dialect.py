r"""Markdown as language models write it, with addresses, paths, maths and regexes unfenced.

CommonMark reads `2*3*4` as emphasis and `\.` as an escape, and deletes the marks. So `hide` swaps
such marks for stand-ins that mean nothing to the parser, and `reveal` swaps them back in all that
it returns. Code needs no care: it comes back as it went in.

In doubt these rules keep a mark: a stray asterisk costs less than a wrong number or a dead link.
"""

import re
from unicodedata import east_asian_width

# Unicode sets these two aside for a program's own use. The parser takes them for letters.
_LETTER = "\ufdd0"
_FLAG = "\ufdd1"
# `reveal` deletes _LETTER and these three. They only change how the parser reads the marks nearby.
_PUNCTUATION = f"%{_FLAG}%"
_BORDER = f"|%{_FLAG}-%"  # The parser takes it for the start of a table's row.
_SPACE = f" %{_FLAG}+%"
# A stand-in has punctuation at both ends, so emphasis opens and closes beside it as it would have.
_STAND_INS = {ord(mark): f"%{_FLAG}{ord(mark)}%" for mark in "\\`*_~[]<&:|" + _LETTER + _FLAG}
_MEANINGS = {stand_in: chr(code) for code, stand_in in _STAND_INS.items()}
_STAND_IN = re.compile(rf"%{_FLAG}\d*%|{_LETTER}|\|?%{_FLAG}-%| %{_FLAG}\+%")

# The rest of a word, short of a link's address and of what may close around the word.
_REST = r"""(?:(?:\[[^][\s`<]*+\]|(?!\*\*|\]\()[!-;=-_a-~])+(?<![*_~.,:;!?)"']))?"""
_MARGIN = r"[ \t>]*+(?:(?:[-*+]|\d{1,9}[.)]|\#{1,6})[ \t][ \t>]*+){0,8}+"  # Before a line's text.
_SAME_PARAGRAPH = r"\n(?![ \t>]*+(?:\n|(?:[-*+]|\d+[.)]|\#+)[ ]|\|.*\|[ ]*(?!.)|~~~|[-=*_]+\n))"
_NO_LINK = r"(?!\]\(http)"  # What looks like maths is none if a link ends in it.
_FORMULA_LINE = r"\n(?![ \t>]*+(?:\n|\\\[[ \t]*\n|```|~~~))"

# A match is taken as it stands, unless it has a named group. Each rule starts with its mark, which
# lets `re` skip all other text at once. So what a rule looks behind at ends with that mark.
_RULES = re.compile(
    rf"""
    :(?<=[a-zA-Z]:)//(?![!-~]{{0,200}}\\_){_REST}  # An address, unless its writer has escaped it.
    | :(?<=\]:)  # As a definition, a source such as "[1]: https://..." would vanish.
    | \]\((?P<target>(?:[^\s()`]|\([^\s()`]*+\))*+)(?=\)|[ ]["'])
    | <(?P<autolink>[a-zA-Z][a-zA-Z0-9+.-]{{1,31}}:(?:(?!\]:)[^\s<>`])*+>|[\w.+-]++@[\w.-]++>)
    | <(?<!\]\(<)(?=[a-zA-Z/!?])  # HTML.
    | ~(?<!~~)(?!~)  # From ~5 to ~10.
    | ~(?<=[^\W_]~)(?P<tildes>~)(?=[!?.,;:^)！？。，])  # Thanks~~! Bye~~
    | \n[ >]*+(?P<table>)(?=
        (?!\d+[.)]|```)(?:[\w`]|\*\*|\#(?=[ ]\|))[^|\n]*+\|.*+\n[ >|:]*+-[ :-]*+\|[ |:-]*+\n
    )

    # Maths on lines of its own, where "=" underlines no heading and "-" starts no list.
    | \n(?P<margin>{_MARGIN})(?P<formula>
        \$\$[ \t]*(?:{_FORMULA_LINE}.*+){{0,98}}?{_FORMULA_LINE}.*\$\$
        | \\\[[ \t]*(?:{_FORMULA_LINE}.*+){{0,98}}?{_FORMULA_LINE}.*\\\]
    )(?![ \t]*+\S)
    | \$\$(?!\)|[ ]\|[ ])(?:{_NO_LINK}[^$`\n]|{_SAME_PARAGRAPH})++\$\$  # But ($$) is a price.
    | \$(?<!\w\$)(?![\s*)])(?:{_NO_LINK}[^$`\n])++(?<!\s)\$(?!\w)  # But not from $5 to $10.
    | \\\((?:(?!\\\(){_NO_LINK}[^`\n]|{_SAME_PARAGRAPH})+?\\\)
    | \\\[(?![\w,.-]+\\\])  # But \[1\] is a citation.
        (?:(?!\\\[){_NO_LINK}[^`\n]|{_SAME_PARAGRAPH})+?\\\]

    # One backslash that escapes nothing makes its whole word a path or a regex.
    | \\(?:(?<=\b[A-Za-z]:\\)|(?=(?:\S{{0,79}}?\\)??(?:[^\W_]|\\))){_REST}
    | \\(?<=[ ]\\)(?=\n)  # A shell command goes on.
    # An escape is real only before what could have been markup.
    | \\(?P<escape>[][*_`~<>#&|]|(?=\n)|(?<=\d\\)[.)][ ]|\$(?=\d)|(?<=\|[ ]\\)[-+=])
    | \n{_MARGIN}\\(?P<line_escape>[-+=])(?!\S*\\)
    | \\

    | \*(?:
        (?:(?<=[^\W_]\*)|(?<=[])}}]\*))(?=[^\W_]|[(\[{{\\])  # 2*3, (a)*(b)
        | (?<=[A-Za-z0-9)\]]\*)\*(?=\d) | (?<=[)\]]\*)\*(?![a-z]{{2,}}\*\*)(?=[A-Za-z])  # x**2
        | (?<=[(\[{{]\*)\**+(?=[])}},]) | (?<=\^\*)(?!\*)  # count(*), x^*
        | (?<="\*)(?=") | (?<='\*)(?=')
        | (?<=[/\\]\*)\**+(?=[/\\]) | (?<=/\*)(?!\*) | \*(?=/\*(?!\*)) | (?<=\s\*)(?=[./])  # Globs.
        | (?<=[(^]\.\*)(?!\*) | (?<=\.\*)(?=[\w?$])  # Regexes.
        | (?<=[^\s*]\*)(?P<stars>\**+)(?=\S)
    )
    | _(?<!__)_[a-z][a-z0-9]*(?:_[a-z0-9]+)*__(?!_)  # __init__
    | _(?<=[])}}/.]_)_*+(?=[^\W_]|[({{])  # {{x}}_{{i}}, self._cache
    """,
    re.VERBOSE,
)
_POWER = re.compile(r"(?<=[A-Za-z0-9)\]])\*\*(?![a-z]{2,}\*\*)[A-Za-z(]")
_MARK = re.compile(r"[][\\`*_~<&]|(?<=\\)\||^:$")  # A colon only if it is the whole match.
_EMPHASIS = re.compile(r"(?<!\\)[*_~]")
# A source's own _LETTER and _FLAG are hidden too, even as entities, which the parser would decode.
_RESERVED = re.compile(f"{_LETTER}|{_FLAG}|&(?=#0*6497[67];|#(?i:x0*fdd[01]);)")


def hide(source: str) -> str:
    """The source, with only those marks left that its writer meant as Markdown."""
    return _RULES.sub(_hide_match, "\n" + _RESERVED.sub(_stand_in, source))


def reveal(text: str) -> str:
    """A text from the parser, with its hidden marks put back."""
    return (
        text if text.isascii() else _STAND_IN.sub(lambda found: _MEANINGS.get(found[0], ""), text)
    )


def _stand_in(mark: re.Match[str]) -> str:
    return _STAND_INS[ord(mark[0])]


def _hide_match(found: re.Match[str]) -> str:
    match found.lastgroup:
        case None:
            return _MARK.sub(_stand_in, found[0])
        case "target":  # A link's address keeps its escapes, so only emphasis marks are hidden.
            return _EMPHASIS.sub(_stand_in, found[0])
        case "table":  # Right below a line of text, the parser needs a border to begin a table.
            return found[0] + _BORDER
        case "tildes":  # The added space lets these tildes close a strike, but not open one.
            return found[0] + _SPACE
        case "stars":
            return _guide_asterisks(found)
        case "formula":
            margin = found["margin"]
            first, *lines = _MARK.sub(_stand_in, found["formula"]).split("\n")
            return "\n".join(["", margin + first, *(_as_text(line, len(margin)) for line in lines)])
    return found[0]


def _as_text(line: str, margin: int) -> str:
    """A line that stays in its list or quote, but starts no block of its own."""
    start = min(margin, len(line) - len(line.lstrip(" \t>")))
    return line[:start] + _LETTER + line[start:]


def _guide_asterisks(stars: re.Match[str]) -> str:
    """Tell the parser whether asterisks with no space beside them can open or close emphasis."""
    text = stars.string
    start, end = stars.span()
    # Chinese and Japanese put no space after the punctuation that ends a bold phrase.
    if east_asian_width(text[start - 1]) in "WF" or east_asian_width(text[end]) in "WF":
        return _LETTER + stars[0] + _LETTER  # Between letters, asterisks can open and close.
    if _POWER.match(text, start):  # x**y
        return _LETTER + stars[0] + _PUNCTUATION  # Before punctuation, they can only close.
    return stars[0]
