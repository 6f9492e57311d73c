"""For the simulator: what a person's Matrix client writes, shows and notifies about."""

import re
from html import escape, unescape

from channels_demo.matrix.wire import HTML
from channels_demo.toolkit.packaged import Json
from channels_demo.toolkit.scene import Person, Post
from channels_demo.toolkit.simulator import EVERYONE


def write(pieces: list[str | Person]) -> Json:
    """A mention is a name in the body, a link in the HTML, and an id in m.mentions."""
    match pieces:  # A name that opens a message is completed with a colon.
        case [Person() as first, str(words), *rest] if first is not EVERYONE and words[0] == " ":
            pieces = [first, ":" + words, *rest]
    mentions: Json = {"room": True} if EVERYONE in pieces else {}
    pieces = ["@room" if piece is EVERYONE else piece for piece in pieces]
    body = "".join(piece if isinstance(piece, str) else piece.display_name for piece in pieces)
    content: Json = {"msgtype": "m.text", "body": body, "m.mentions": mentions}
    if users := [piece.id for piece in pieces if isinstance(piece, Person)]:
        mentions["user_ids"] = list(dict.fromkeys(users))
        content |= {"format": HTML, "formatted_body": "".join(map(_html, pieces))}
    return content


def fallback(content: Json, quoted: Post) -> Json:
    """A reply's text with a copy of the quoted message in front, as older clients send it."""
    lines = f"<{quoted.author.id}> {quoted.text or 'sent a file.'}".split("\n")
    link = f'<a href="https://matrix.to/#/{quoted.room.id}/{quoted.id}">In reply to</a>'
    quote = f"<blockquote>{link} {_html(quoted.author)}<br>{_html(quoted.text)}</blockquote>"
    html = content.get("formatted_body") or _html(content["body"])
    return {
        "body": "".join(f"> {line}\n" for line in lines) + "\n" + content["body"],
        "format": HTML,
        "formatted_body": f"<mx-reply>{quote}</mx-reply>{html}",
    }


def _html(piece: str | Person) -> str:
    if isinstance(piece, str):
        return escape(piece, quote=False).replace("\n", "<br>")
    return f'<a href="https://matrix.to/#/{piece.id}">{escape(piece.display_name)}</a>'


def field(content: Json, name: str) -> Json:
    return value if isinstance(value := content.get(name), dict) else {}


def is_message(content: Json) -> bool:
    return isinstance(content.get("msgtype"), str) and isinstance(content.get("body"), str)


def pings_room(content: Json) -> bool:
    """Without m.mentions, the old push rule looks for "@room" in the body."""
    if "m.mentions" in content:
        return field(content, "m.mentions").get("room") is True
    return bool(re.search(r"(?<!\w)@room\b", content["body"], re.IGNORECASE))


def read(content: Json) -> str:
    """What a client shows: the HTML if there is any, else the body."""
    if content.get("format") != HTML or not isinstance(html := content.get("formatted_body"), str):
        return str(content["body"])
    html = html.rpartition("</mx-reply>")[2]
    html = re.sub(r"<br\s*/?>|(?:</?(?:pre|blockquote|p|li|tr|h\d)>)+", "\n", html)
    return unescape(re.sub(r"<[^<>]*>", "", html)).replace("\xa0", " ").strip("\n")
