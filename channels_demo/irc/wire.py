"""IRC lines: reading one, writing one, and what their tags say."""

from codecs import BOM_UTF8
from datetime import datetime

from irctokens.line import Line, build, tokenise

from channels_demo.toolkit.packaged import Json

MAX_LINE = 512  # Bytes, with the sender's prefix and the CRLF.
MAX_TAGS = 8191
# Our own tag, on a message that was heard live: the nick that we held. A stored line may be run
# again after a restart, under another nick and after a later JOIN.
HEARD_AS = "channel-kit/heard-as"


def read_line(raw: bytes | bytearray | str) -> Line | None:
    """One line, or None if it is blank. Text that is not UTF-8 is read as Latin-1."""
    data = raw.encode(errors="surrogateescape") if isinstance(raw, str) else bytes(raw)
    data = data.removeprefix(BOM_UTF8).lstrip().rstrip(b"\r\n")
    if len(data) > MAX_TAGS + MAX_LINE:
        raise ValueError(f"an IRC line has at most {MAX_TAGS + MAX_LINE} bytes")
    if b"\n" in data:
        raise ValueError("several IRC lines; pass one at a time")
    return tokenise(data) if data else None


def write_line(command: str, body: Json) -> str:
    """An API call as it goes on the wire, without the CRLF."""
    return build(command, list(body.get("params", ())), tags=body.get("tags")).format()


def sent_at(tags: dict[str, str]) -> int | None:
    """The server-time tag in milliseconds. A bad one is no reason to lose the message."""
    try:
        time = datetime.fromisoformat(tags["time"])
    except (KeyError, ValueError):
        return None
    return round(time.timestamp() * 1000) if time.tzinfo else None


def sender_id(line: Line) -> str:
    """Anybody can take a free nick, so only an account or a whole mask says who somebody is."""
    account, mask = (line.tags or {}).get("account"), line.hostmask
    if account and account != "*":
        return f"account:{account}"
    # A nick has no colon, so no mask can pass for one of the other two forms.
    return str(mask) if mask.username and mask.hostname else f"unverified:{mask}"
