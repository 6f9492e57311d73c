"""Markdown in, text and spans out; and back again."""

import re
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from channels_demo.toolkit.markdown import parse_markdown, to_markdown, weave
from kernel import Styled, chunk
from kernel.extras import blocks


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
        ("```py app.py\nx\n```", "app.py\n<pre py>x</>"),
        ('```"><b>\nx\n```', '"><b>\n<pre>x</>'),
        ('[a](https://x.y "tip")', "<link https://x.y>a</> (tip)"),
        ("![](https://x.y/a.png)", "<link https://x.y/a.png>https://x.y/a.png</>"),
        ("[a](tg://user?id=1)", "a (tg://user?id=1)"),
        ("*a* <b> <!channel>", "<italic>a</> <b> <!channel>"),
        ("[1]: https://x.y *a*", "[1]: https://x.y <italic>a</>"),
        ("|a|b|\n|-|-|\n|中文|`x`|", "<pre>a    | b\n---- | -\n中文 | x</>"),
        ("|a|\n|-|\n|b|extra|", "<pre>|a|\n|-|\n|b|extra|</>"),
        ("<media:image> <https://x.y>", "<media:image> <link https://x.y>https://x.y</>"),
        ("#", "#"),
        ("|a|b|\n|-|-|\n|x<br>y|`<br>`|", "<pre>a | b\n- | ----\nx | <br>\ny |</>"),
        ("**注意：**这是**“重点”**。", "<bold>注意：</>这是<bold>“重点”</>。"),
        ("**a**/**b** (*c*), *d*-e", "<bold>a</>/<bold>b</> (<italic>c</>), <italic>d</>-e"),
        ("**H**ello _a_ __b c__", "<bold>H</>ello <italic>a</> <bold>b c</>"),
        ("**$5** or **$10**", "<bold>$5</> or <bold>$10</>"),
        ("**/reset** and **.env**", "<bold>/reset</> and <bold>.env</>"),
        ("[https://x.y/_a_](https://x.y) b", "<link https://x.y>https://x.y/_a_</> b"),
        (r"1\. a\_b \*c\* \[1\] \$5 https://x.y/a\_b", "1. a_b *c* [1] $5 https://x.y/a_b"),
        ("So:\na | b\n--- | ---\n1 | 2", "So:\n\n<pre>a | b\n- | -\n1 | 2</>"),
        ("|a|\n|-|\n|`\\d\\|\\w`|", "<pre>a\n-----\n\\d|\\w</>"),
        ("> |a|\n> |-|\n> |b|c|", "<quote><pre>> |a|\n> |-|\n> |b|c|</></>"),
        ("1. So:\n   \\[\n   a\n   + b\n   \\]  \n2. c", "1. So:\n\\[\na\n+ b\n\\]\n2. c"),
        ("- $$ *a*\n- $$", "• $$ <italic>a</>\n• $$"),
        ("- a\n  ```\n  b\n  ```\n  c", "• a\n<pre>b</>\nc"),
        ("```py a\\_b.py\nx\n```", "a\\_b.py\n<pre py>x</>"),
        ("<div>\n*a* ~5~ <!-- *b* -->", "<div>\n<italic>a</> ~5~ <!-- <italic>b</> -->"),
        ("<a_b@x.y>", "<link mailto:a_b@x.y>a_b@x.y</>"),
        (r"[a](https://x.y/_b_\(c\)?d&amp;e)", "<link https://x.y/_b_(c)?d&e>a</>"),
        ("[a](<https://x.y/ |&gt;&#10;%>)", "<link https://x.y/%20%7C%3E%0A%25>a</>"),
        ("[a](https://例え.jp/雨)", "<link https://xn--r8jz45g.jp/%E9%9B%A8>a</>"),
        ("> \\- a", "<quote>- a</>"),
        ("*a* \ud83d\0", "<italic>a</> \ufffd\ufffd"),
        (
            "[a](docs/a.md) [b](#c) d[e](https://x.y)",
            "a (docs/a.md) b (#c) d<link https://x.y>e</>",
        ),
        ("[$5](https://a.b) [9$](https://c.d)", "<link https://a.b>$5</> <link https://c.d>9$</>"),
        (r"\[[1](https://x.y)\]", "[<link https://x.y>1</>]"),
        ("1. $$ *a*\n2. *b* $$", "1. $$ <italic>a</>\n2. <italic>b</> $$"),
        ("($$) *a* ($$)", "($$) <italic>a</> ($$)"),
        ("|a|b|\n|-|-|\n|c|$$|\n|*d*|$$|", "<pre>a | b\n- | --\nc | $$\nd | $$</>"),
        ("| $$ | *a* | $$ |\n|-|-|-|", "<pre>$$ | a | $$\n-- | - | --</>"),
        ("|a|b|\n|-|-|\n| |c|extra|", "<pre>|a|b|\n|-|-|\n| |c|extra|</>"),
        ("So:\n# | b\n--|--\n1 | 2", "So:\n\n<pre># | b\n- | -\n1 | 2</>"),
        ("> So:\n> `a` | b\n> --|--\n> 1 | 2", "<quote>So:\n\n<pre>a | b\n- | -\n1 | 2</></>"),
        ("Hi~~! Bye~~, ~~a~~.", "Hi~~! Bye~~, <strike>a</>."),
        (">" * 200 + " deep", ">" * 200 + " deep"),
    ],
)
def test_markup_becomes_spans_and_readable_text(source, expected):
    assert tagged(source) == expected


UNFENCED = [
    *["https://x.y/pkg/__init__.py", "https://x.y/web/*/x.org/*/a", "https://x.y/_a_/~~b~~/c"],
    *["2*3*4 = 24", "a*b + c*d", "(a+b)*(c+d)*(e)", "x**2 + y**2 + z", "长*宽*高", "x^{*} y^{*}"],
    *["edit __init__.py", 'if __name__ == "__main__" then', "count(*), sum(*) of", "'*' or '*' x"],
    *["src/**/*.py and lib/**/*.js", "use *.py, a/*.c", r"C:\Users\me\.ssh", r"C:\_a\*.txt"],
    *[r"\\server\share", r"^\d+\.\d+$", r"a\.b\(c\)d", "(.*)-(.*)x", r"\[\d+\]x", "a.*b.*c"],
    *["handlers[i](event.id)", "f[0]() or g[k]('a')", r"[A-Z](\w+) [0-9](\.5) [a-z](.*)x"],
    *["%&#xFDD1;60%@U1>", "a&#64976;b &#x0fdd1;"],  # Entities for the dialect's own characters.
    *["(a+b)**n", "\ufdd0 %\ufdd142% |%\ufdd1-%"],  # The last looks like the dialect's stand-ins.
    *[r"\(x_1 * \{a\}\)", r"\[ a \\ b \]", r"$$*a* \_ b$$", r"$a^*_i, \{b\}^*_j$"],
]


@pytest.mark.parametrize("text", UNFENCED)
def test_unfenced_addresses_maths_paths_and_regexes_lose_no_character(text):
    assert tagged(text) == text
    assert tagged(f"- **see {text}**: *ok*") == f"• <bold>see {text}</>: <italic>ok</>"


@pytest.mark.parametrize("text", ["$$\na\n=\nb\n- c\n$$", "\\[\na\n+ b\n\\]", "curl \\\nx.y"])
def test_lines_of_maths_or_shell_are_no_headings_lists_or_breaks(text):
    assert tagged(f"So:\n{text}").split() == ["So:", *text.split()]


def test_a_backslash_is_escaped_for_a_platform_that_speaks_markdown():
    assert to_markdown(parse_markdown(r"C:\me\.ssh")) == r"C:\\me\\.ssh"


PARTS = [
    *["words", "# title", "1. a", "1. a\n1. b", "2. c", "12. d", "- e", "   more", "> quoted"],
    *["```\na\n\n# b\n```", "1. ```sh\n   a\n\n   # b\n   ```", "- ```\n  open", "    ```"],
    *[
        "- a\n  ```\n  b\n  ```",
        "```\n- ```\n\n# a\n```",
        "````\n```\n\n*a*\n````",
        "- ```\nb\n```",
    ],
    *["```\n    ```\n\n# a\n```", "> ```\n> a\n> ```", "- a\n  - ~~~\n    b\n    ~~~"],
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PARTS), min_size=2, max_size=6), st.integers(1, 40))
def test_streamed_blocks_render_as_the_whole_text_does(parts, step):
    text, stream = "\n\n".join(parts), blocks.Blocks()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "MIN_BLOCK", 1)
        done = [b for at in range(0, len(text), step) for b in stream.add(text[at : at + step])]

    def visible(*sources):
        return "".join("".join(map(tagged, sources)).split())

    assert visible(*done, stream.flush()) == visible(text)


MARKS = [
    *["*", "**", "_", "`", "```", "~~", "~~~", "\n", "\n\n", " ", "    ", "# ", "> ", "- ", "1. "],
    *["[", "]", "![", "](", ")", "](https://x.y)", ' "', '"', "<", ">", "|", "\n|-|-|\n", "\\"],
]


@settings(max_examples=500)
@example(["\n", "```", None])
@given(st.lists(st.sampled_from([*MARKS, *[None] * 12]), min_size=8, max_size=30))
def test_no_word_is_lost(marks):
    source = "".join(mark or f"w{n}z" for n, mark in enumerate(marks))
    text, spans = parse_markdown(source)
    kept = " ".join([text, *(span.value for span in spans)])
    assert [word for word in re.findall(r"w\d+z", source) if word not in kept] == []
    assert weave(Styled(text, spans), lambda span, inner: inner, str) == text


@pytest.mark.parametrize("mark", ["```", "~~~"])
@given(
    st.lists(
        st.sampled_from([*UNFENCED, "$$", "\\[", "\\]", "a|b", "-|-", "**雨**", "[1]: <b>", "a~~!"])
    )
)
def test_code_comes_back_as_it_went_in(mark, lines):
    code = "\n".join(["x", *lines])
    assert tagged(f"{mark}\n{code}\n{mark}") == f"<pre>{code}</>"


@pytest.mark.parametrize(
    "source",
    [
        "- " * 20_000 + "a",
        "*a **b " * 20_000 + "c** d*" * 20_000,
        "![" * 20_000 + "a" + "](b)" * 20_000,
        "[a](" * 20_000,
        "*a " * 20_000 + "b",
        "|a" * 500 + "\n" + "|-" * 500 + "\n" + "b\n" * 500,
        "|a" * 500 + "\n" + "|-" * 500 + "\n|" + "b<br>" * 500,
    ],
    ids=["lists", "emphasis", "images", "brackets", "asterisks", "short rows", "a tall cell"],
)
def test_text_out_of_all_measure_is_sent_as_it_was_written(source):
    assert parse_markdown(source).text == source


def test_plain_text_does_not_load_the_parser():
    code = (
        "import sys; from channels_demo.toolkit.markdown import parse_markdown;"
        "print(parse_markdown('Hi, snake_case & 2 < 3!').spans, 'pyromark' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "() False"


@pytest.mark.parametrize(
    "source",
    [
        "**a *b* c** ~~d~~ [e](https://x.y/a_b) snake_case",
        r"\*not\* \[marks\] \<b> \_x\_ \`y\` \&amp;",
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
