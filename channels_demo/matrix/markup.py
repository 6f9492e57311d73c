"""Matrix's text, both ways: always a plain body, and HTML when there is markup."""

import re
from functools import lru_cache
from html import escape, unescape
from typing import NamedTuple
from urllib.parse import unquote

from pydantic_core import to_json

from channels_demo.matrix.wire import HTML, Mentions, localpart
from channels_demo.toolkit.api import Json
from channels_demo.toolkit.markdown import PIECES_KEPT, weave
from channels_demo.toolkit.mentions import mask_code, split_mentions, without_address
from kernel import Span, Styled

MAX_PILLS = 10  # The bot's own, in one message.
MAX_LINKS = 100  # Past so many, addresses are listed after the text.

_TAGS = {"bold": "strong", "italic": "em", "strike": "del", "code": "code", "quote": "blockquote"}
_BLOCK_EDGE = re.compile(
    r"<(?:br><){0,2}((?:pre|blockquote)>)|<(/(?:pre|blockquote)>)(?:<br>){0,2}"
)
_INDENT = re.compile(r"<br>( +)")
_TAG = re.compile(r"<[^<>]*>")
_BREAK = re.compile(r"<br\s*/?>|(?:</?(?:pre|blockquote|p|div|li|tr|h\d|summary)\b[^<>]*>\s*)+")
_CODE = re.compile(r"<(code|pre)\b.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_TO_USER = r"https://matrix\.to/#/(?=@|%40)"
_PILL = re.compile(
    rf"""<a\s[^<>]{{0,200}}?href=["']{_TO_USER}([^"'?<>]{{1,765}})[^<>]{{0,300}}>([^<]*)</a>"""
)
_LINK = re.compile(
    rf"""<a\s[^<>]{{0,200}}?href=(["'])(?!{_TO_USER})((?:(?!\1)[^<>])++)\1[^<>]*+>"""
    r"((?:(?!</?a\b).)*+)",  # The label.
    re.DOTALL | re.IGNORECASE,
)
_IMAGE = re.compile(
    r"""<img(?=\s)(?![^<>]*data-mx-emoticon)(?=(?:[^<>]*?\salt="([^"<>]*))?)"""
    r"""[^<>]*?src=["'](mxc://[^"'<>]+)"""
)
_USER_URI = re.compile(r"""(?<=href=["'])matrix:u/""")
_USER_ID = re.compile(r"(?<![\w@/])@[\w.=+/-]{1,255}:[\w-]+(?:[.:][\w-]+)*")
_GOES_ON = re.compile(r"[/?#.-]?[A-Za-z0-9]")
_WORD = re.compile(r"[^\W_]+")


# From the agent


def render(piece: Styled) -> Json:
    """The text fields of a message."""
    # In a reply, clients cut leading "> " lines from a plain body as if they were a fallback.
    if not piece.spans and not piece.text.startswith(">"):
        return {"body": piece.text}
    body, html = _both_forms(piece)
    return {"body": body, "format": HTML, "formatted_body": html}


def json_bytes(piece: Styled) -> int:
    """Both forms of the text share one limit, which counts JSON's escapes too."""
    return len(to_json(render(piece)))


@lru_cache(PIECES_KEPT)
def _both_forms(piece: Styled) -> tuple[str, str]:
    html = weave(piece, _html, _text)
    if "<pre>" in html or "<blockquote>" in html:  # A block brings its own margin.
        html = _BLOCK_EDGE.sub(lambda edge: "<" + (edge[1] or edge[2]), html)
    html = _INDENT.sub(lambda spaces: "<br>" + "&nbsp;" * len(spaces[1]), html)
    return weave(piece, _plain, str), html


def _text(text: str) -> str:
    return escape(text, False).replace("\n", "<br>")


def _html(span: Span, inner: str) -> str:
    if span.style == "link":
        return f'<a href="{escape(span.value)}">{inner}</a>'
    if span.style == "pre":
        language = f' class="language-{escape(span.value)}"' if span.value else ""
        return f"<pre><code{language}>" + inner.replace("<br>", "\n") + "</code></pre>"
    tag = _TAGS[span.style]
    return f"<{tag}>{inner}</{tag}>"


def _plain(span: Span, inner: str) -> str:
    """For notifications and text clients: emphasis can go, but not an address or a meaning."""
    match span.style:
        case "link" if inner != span.value.removeprefix("mailto:"):
            return f"{inner} ({span.value})"
        case "pre":
            return f"```{span.value}\n{inner}\n```"
        case "strike":
            return f"~~{inner}~~"
        case "quote":
            return "│ " + inner.replace("\n", "\n│ ")
    return inner


# From people


def read_html(formatted: str) -> str:
    """Without a reply's fallback, and with the two forms of a pill's address made one."""
    return _USER_URI.sub("https://matrix.to/#/@", formatted.rpartition("</mx-reply>")[2])


def read_text(body: str, html: str) -> str:
    """The plain body, which keeps the sender's Markdown, and whatever only the HTML has."""
    rest = _PILL.sub(" ", html)
    if rest.strip() in body:
        return body
    words = set(_WORD.findall(unescape(_TAG.sub(" ", rest))))
    if not words.issubset(_WORD.findall(body)):  # Clients show the HTML, so it is what was said.
        body = html_text(html)
    return _with_addresses(body, html)


def html_text(html: str) -> str:
    """What a client shows of it."""
    text = _TAG.sub("", _BREAK.sub("\n", html.replace("</td>", " ").replace("</th>", " ")))
    return unescape(text).replace("\xa0", " ").strip("\n")


def inline_images(html: str) -> list[tuple[str, str]]:
    """Each one's name, if it has one, and address."""
    return [(unescape(name), url) for name, url in _IMAGE.findall(html)]


def _with_addresses(text: str, html: str) -> str:
    """Puts each link's address after its label, unless the text has it already."""
    links = {unescape(link[2]): html_text(link[3]) for link in _LINK.finditer(html)}
    done = ""
    rest = text
    for number, (address, label) in enumerate(links.items()):
        bare = address.removeprefix("mailto:").split("://", 1)[-1].rstrip("/")
        if _has_address(text, bare) or _has_address(text, unquote(bare)):
            continue
        is_found = number < MAX_LINKS and label and label in rest
        end = rest.index(label) + len(label) if is_found else len(rest)
        done += f"{rest[:end]} ({address})"
        rest = rest[end:]
    return done + rest


def _has_address(text: str, address: str) -> bool:
    """The start of a longer address is another one."""
    return not address or any(not _GOES_ON.match(rest) for rest in text.split(address)[1:])


class Address(NamedTuple):
    """Whom a message is for."""

    text: str  # Without a name that only calls the bot.
    mentioned: bool = False
    in_text: bool = False  # The sender wrote the bot's name, as opposed to a client listing it.
    others: frozenset[str] = frozenset()


def address(
    text: str, html: str, mentions: Mentions | None, bot_id: str, *names: str | None
) -> Address:
    """m.mentions decides when present. Older clients send none; then a pill or the name does."""
    if mentions and not mentions.user_ids:
        return Address(text)
    listed = set(mentions.user_ids or ()) if mentions else written_ids(text, html)
    if mentions and ("`" in text or _CODE.search(html)):  # A client may list an id that is in code.
        listed -= _all_ids(text, html) - written_ids(text, html)
    others = frozenset(listed - {bot_id, ""})
    if mentions and bot_id not in listed:
        return Address(text, others=others)

    patterns = _patterns(bot_id, names)
    parts = _split_at_mentions(text, html if bot_id in listed else "", bot_id, patterns.explicit)
    if bare := len(parts) == 1:
        parts = split_mentions(patterns.anywhere, text)
    if _is_named_only_in_code(html, bot_id, patterns.anywhere):
        parts = [text]
    is_written = len(parts) > 1
    is_only_code = not is_written and patterns.explicit.search(text) is not None
    if is_only_code or not (is_written or bot_id in listed):
        return Address(text, others=others)
    return Address(without_address(parts, bare=bare), True, is_written, others)


def written_ids(text: str, html: str) -> set[str]:
    """The people whom a message names outside code, with a pill or a whole id."""
    prose = _CODE.sub(" ", html)
    return _all_ids(html_text(prose) if html else mask_code(text), prose)


def first_named(text: str, html: str) -> str | None:
    """The person with whose pill or id a message begins."""
    if pill := _PILL.match(html.lstrip().removeprefix("<p>")):
        return unquote(pill[1])
    found = _USER_ID.match(text)
    return found[0] if found else None


def _all_ids(text: str, html: str) -> set[str]:
    return {unquote(user) for user, _ in _PILL.findall(html)}.union(_USER_ID.findall(text))


def _is_named_only_in_code(html: str, bot_id: str, name: re.Pattern[str]) -> bool:
    """The plain body may have no backticks where the HTML has code."""
    prose = _CODE.sub(" ", html)
    return prose != html and not (name.search(unescape(prose)) or bot_id in written_ids("", prose))


def _split_at_mentions(text: str, html: str, bot_id: str, explicit: re.Pattern[str]) -> list[str]:
    # Looking for a name is slow, and each explicit form has one of these marks.
    parts = split_mentions(explicit, text) if "@" in text or "](" in text else [text]
    if len(parts) == 1:
        return _split_at_pills(text, html, bot_id)
    parts[1::2] = map(_label, parts[1::2])
    return parts


def _label(mention: str) -> str:
    """A Markdown link reads as its label."""
    return mention.removeprefix("[").partition("](")[0]


def _split_at_pills(text: str, html: str, bot_id: str) -> list[str]:
    """In the plain body a pill is only its label. The same word elsewhere in it must stay."""
    parts = []
    position = 0
    left = MAX_PILLS
    for pill in _PILL.finditer(html):
        if left and unquote(pill[1]) == bot_id and (label := unescape(pill[2])):
            left -= 1
            between = html[position : pill.start()]
            skip = unescape(_TAG.sub("", between)).count(label) if between else 0
            *before, after = text.split(label, skip + 1)
            if len(before) > skip:
                parts += [label.join(before), label]
                text = after
                position = pill.end()
    return [*parts, text]


class _Patterns(NamedTuple):
    anywhere: re.Pattern[str]  # The legacy push rules: the id or a name, as a whole word.
    explicit: re.Pattern[str]  # Forms that can only be a mention.


@lru_cache(maxsize=256)
def _patterns(bot_id: str, names: tuple[str | None, ...]) -> _Patterns:
    known = {localpart(bot_id), *names}
    name = "|".join(map(re.escape, sorted(filter(None, known), key=len, reverse=True)))
    id = re.escape(bot_id)
    # Not inside a longer word, an address, or the id of a namesake on another server.
    start = r"(?<![\w@/.:=-])"
    end = r"(?![\w@]|[.:-]\w)"
    in_url = "".join(f"(?:{re.escape(char)}|%{ord(char):02x})" for char in bot_id)
    link = rf"\[[^][\n]{{1,100}}\]\(https://matrix\.to/#/{in_url}(?:\?[^\s()]{{0,300}})?\)"
    return _Patterns(
        re.compile(rf"({link}|{start}(?:{id}|@?(?:{name})){end})", re.IGNORECASE),
        re.compile(rf"({link}|{start}(?:{id}|@(?:{name})){end})", re.IGNORECASE),
    )
