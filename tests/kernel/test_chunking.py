"""The chunker."""

import html

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from channels_demo.toolkit.markdown import weave
from kernel import Span, Styled, characters, chunk, utf8_bytes, utf16_units

URL = "https://x.example/a?b=c"
SYMBOLS = ["👩\u200d👩\u200d👧", "🇩🇪", "🇯🇵", "👍🏽", "1\ufe0f\u20e3", "e\u0301", "雨"]
ATOMS = st.lists(st.sampled_from([*SYMBOLS, "x", "&", " ", "\n", "\n\n", ". ", "。"]), max_size=80)


def as_html(piece):
    return len(weave(piece, lambda span, inner: f"<b {span.value}>{inner}</b>", html.escape))


SIZES = st.sampled_from([characters, utf16_units, utf8_bytes, as_html])


def texts(*arguments):
    return [piece.text for piece in chunk(*arguments)]


def visible(text):
    return "".join(text.split())


@st.composite
def styled(draw):
    text, spans = "", []
    for words, style in draw(
        st.lists(st.tuples(st.text(min_size=1), st.sampled_from([None, "bold", "link", "pre"])))
    ):
        if style:
            spans.append(Span(len(text), len(text + words), style, "v" * len(words)))
        text += words
    outer = [Span(0, len(text), "quote")] if text and draw(st.booleans()) else []
    return Styled(text, (*outer, *spans))


@settings(max_examples=200)
@given(styled(), st.integers(12, 60), SIZES)
def test_nothing_is_lost_and_no_piece_is_empty_or_over_the_limit(whole, limit, size):
    pieces = list(chunk(whole, limit, size))
    assert visible("".join(piece.text for piece in pieces)) == visible(whole.text)
    for piece in pieces:
        assert piece.text.strip() and size(piece) <= limit
        assert all(0 <= span.start < span.end <= len(piece.text) for span in piece.spans)


@settings(max_examples=200)
@given(ATOMS, st.integers(18, 50), SIZES)
def test_no_emoji_flag_or_accent_is_split(atoms, limit, size):
    pieces = texts("".join(atoms), limit, size)
    for symbol in SYMBOLS:
        assert sum(piece.count(symbol) for piece in pieces) == atoms.count(symbol)


@given(ATOMS, ATOMS, st.integers(len(URL), 60), SIZES)
@example([], ["雨"] * 30, 30, utf8_bytes)
def test_a_link_that_fits_is_not_split(before, after, limit, size):
    pieces = texts(f"{''.join(before)}{URL}雨{''.join(after)}", limit, size)
    assert any(URL in piece for piece in pieces)


def test_a_links_label_stays_in_one_piece():
    whole = Styled("please see the long label", (Span(11, 25, "link", URL),))
    assert texts(whole, 21) == ["please see", "the long label"]


@pytest.mark.parametrize("gap", ["\n\n", "\n", ". ", " "])
def test_it_prefers_paragraphs_then_lines_then_sentences_then_words(gap):
    worse = {"\n\n": "\n", "\n": ". ", ". ": " ", " ": "-"}[gap]
    first = texts(f"{'a' * 12}{gap}bb{worse}{'c' * 12}", 20)[0]
    assert first == "a" * 12 + gap.strip()


def test_code_keeps_its_language_and_indentation_in_every_piece():
    code = "if x:\n    one()\n    two()"
    pieces = list(chunk(Styled(code, (Span(0, len(code), "pre", "py"),)), 17))
    assert [piece.text for piece in pieces] == ["if x:\n    one()", "    two()"]
    assert all(piece.spans == (Span(0, len(piece.text), "pre", "py"),) for piece in pieces)


def test_markup_that_can_never_fit_is_dropped_and_the_text_is_not():
    whole = Styled("label", (Span(0, 5, "link", "x" * 100),))
    assert list(chunk(whole, 20, as_html)) == [Styled("label")]


@pytest.mark.parametrize(("text", "limit"), [("雨", 2), ("a", 0)])
def test_a_limit_too_small_for_one_character_is_an_error(text, limit):
    with pytest.raises(ValueError, match="no room"):
        texts(text, limit, utf8_bytes)


@pytest.mark.parametrize("unit", ["word ", "x", "🇩🇪", "\u0301", "&", URL + " "])
def test_ten_times_the_text_is_ten_times_the_measuring(unit):
    def work(count):
        measured, text = [], unit * count
        spans = tuple(Span(at, at + 1, "bold") for at in range(0, len(text), 50))
        texts(Styled(text, spans), 200, lambda p: measured.append(len(p.text)) or as_html(p))
        return sum(measured)

    assert work(10_000) < 12 * work(1000)


@pytest.mark.parametrize("unit", ["a ", "雨。", "a\n"])
def test_evenly_spread_markup_is_measured_only_a_few_times(unit):
    measured, text = [], unit * 5000
    spans = tuple(Span(at, at + 1, "bold") for at in range(0, len(text), 2))
    texts(Styled(text, spans), 2000, lambda p: measured.append(p.text) or as_html(p))
    assert sum(map(len, measured)) < 2 * len(text)


def test_heavy_markup_does_not_shorten_the_plain_pieces_after_it():
    heavy, plain = "a " * 200, "word " * 400
    spans = tuple(Span(at, at + 1, "bold") for at in range(0, len(heavy), 2))
    pieces = list(chunk(Styled(heavy + plain, spans), 200, as_html))
    assert all(as_html(piece) > 150 for piece in pieces[:-1])
