"""Markdown in, text and spans out; and back again."""

import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from channels_demo.toolkit.markdown import parse_markdown, to_markdown, weave
from kernel import Styled, chunk


def tagged(source):
    def wrap(span, inner):
        return f"<{f'{span.style} {span.value}'.strip()}>{inner}</>"

    return weave(parse_markdown(source), wrap, str)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("**a *b*** ~~c~~ `*d*`", "<bold>a <italic>b</></> <strike>c</> <code>*d*</>"),
        ("# **Title**\r\n\r\n> q\n> > r", "<bold>Title</>\n\n<quote>q\n\nr</>"),
        ("- a\n  - b\n- c", "• a\n   • b\n• c"),
        ("1. a\n1. b\n1. c", "1. a\n2. b\n3. c"),
        ("3. a\n2. b\n1. c", "3. a\n2. b\n1. c"),
        ("```py\nx\n```", "<pre py>x</>"),
        ("```py app.py\nx\n```", "<pre py>app.py\nx</>"),
        ('```"><b>\nx\n```', '<pre>"><b>\nx</>'),
        ('[a](https://x.y "tip")', "<link https://x.y>a</> (tip)"),
        ("![](https://x.y/a.png)", "<link https://x.y/a.png>https://x.y/a.png</>"),
        ("[a](tg://user?id=1)", "a (tg://user?id=1)"),
        ("*a* <b> <!channel>", "<italic>a</> <b> <!channel>"),
        ("[1]: https://x.y *a*", "[1]: https://x.y <italic>a</>"),
        ("|a|b|\n|-|-|\n|中文|`x`|", "<pre>a    | b\n---- | -\n中文 | x</>"),
        ("|a|\n|-|\n|b|extra|", "<pre>|a|\n|-|\n|b|extra|</>"),
        ("<media:image> <https://x.y>", "<media:image> <link https://x.y>https://x.y</>"),
        ("#", "#"),
        (">" * 200 + " deep", ">" * 200 + " deep"),
    ],
)
def test_markup_becomes_spans_and_readable_text(source, expected):
    assert tagged(source) == expected


MARKS = [
    *["*", "**", "_", "`", "```", "~~", "~~~", "\n", "\n\n", " ", "    ", "# ", "> ", "- ", "1. "],
    *["[", "]", "![", "](", ")", "](https://x.y)", ' "', '"', "<", ">", "|", "\n|-|-|\n", "\\"],
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*MARKS, *[None] * 12]), min_size=8, max_size=30))
def test_no_word_is_lost(marks):
    source = "".join(mark or f"w{n}z" for n, mark in enumerate(marks))
    text, spans = parse_markdown(source)
    kept = " ".join([text, *(span.value for span in spans)])
    assert [word for word in re.findall(r"w\d+z", source) if word not in kept] == []
    assert weave(Styled(text, spans), lambda span, inner: inner, str) == text


def test_plain_text_does_not_load_the_parser():
    code = (
        "import sys; from channels_demo.toolkit.markdown import parse_markdown;"
        "print(parse_markdown('Hi, snake_case & 2 < 3!').spans, 'markdown_it' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "() False"


@pytest.mark.parametrize(
    "source",
    [
        "**a *b* c** ~~d~~ [e](https://x.y/a_b) snake_case",
        r"\*not\* \[marks\] \<b> \_x\_ \`y\` \\ \&amp;",
        "\\# no heading\n\n> quoted\n> twice",
        "`` a`b `` and `*c*`",
        "````md\n```\ninner\n```\n````",
    ],
)
def test_written_back_as_markdown_it_reads_the_same(source):
    assert parse_markdown(to_markdown(parse_markdown(source))) == parse_markdown(source)


def test_a_fence_is_closed_and_reopened_with_its_language():
    whole = parse_markdown("```py\n" + "x = a * b\n" * 4 + "```")
    pieces = chunk(whole, 32, lambda piece: len(to_markdown(piece)))
    assert list(map(to_markdown, pieces)) == ["```py\nx = a * b\nx = a * b\n```"] * 2
