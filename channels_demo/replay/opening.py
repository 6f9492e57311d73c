"""Tell what a file is from what is in it, and say what to do about one that is no recording."""

import re
from itertools import islice
from typing import Any

from channels_demo.platforms import adapter_class
from channels_demo.replay.files import File, RecordingError, ValueBudget, check_size, find_files
from channels_demo.replay.readers import element, irc, native, slack, telegram
from channels_demo.replay.readers.base import Reader
from channels_demo.replay.recording import Recording

TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".log", ".txt", ".weechatlog")
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 1024**2
EXPECTED = (
    "give native events as JSON or JSON Lines, a Slack export (zip or folder), "
    "Telegram Desktop's result.json, Element's JSON export or an IRC log ([HH:MM] <nick> text)"
)
HTML = (
    "this is an HTML export or a web page; export again with JSON as the format "
    '(in Telegram Desktop, "Machine-readable JSON")'
)


class _NotARecording(RecordingError):
    """Wrong when it is asked for by name, but only a bystander in a folder."""


def open_recording(source: Any, platform: str | None = None) -> Recording:
    """Open a path, bytes, a binary file or a widget's upload, or a list of them in playing order.

    `platform` is needed only for native events whose shape does not show it.
    """
    platform = platform.strip().lower() if platform else None
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise RecordingError(f"no file was given; {EXPECTED}")
    if platform:
        _require(platform)

    readers: list[Reader] = []
    passed_over: list[str] = []
    for each in sources:
        name, files, is_bundle = find_files(each)
        if is_bundle:
            found = _read_bundle(name, files, platform, passed_over)
        else:
            check_size(name, files)
            found = [_read_file(files[0], platform, ValueBudget())]
        for reader in found:
            # The adapter judges native events. An export can only be for its own platform.
            if platform and reader.platform not in (platform, None):
                problem = f"this is {reader.kind}, but the platform is {platform}"
                raise RecordingError(f"{name}: {problem}; replay it as {reader.platform}")
        readers += found

    platforms = sorted({reader.platform for reader in readers if reader.platform})
    if len(platforms) > 1:
        raise RecordingError(f"the files are from {' and '.join(platforms)}; replay them apart")
    if not (platform := platform or next(iter(platforms), None)):
        problem = "no event in it shows its platform; name one with --platform"
        raise RecordingError(f"{name}: {problem}, or else {EXPECTED}")
    _require(platform)
    for reader in readers:
        reader.platform = platform
    return Recording(platform, readers, passed_over)


def _require(platform: str) -> None:
    try:
        adapter_class(platform)
    except LookupError as error:
        raise RecordingError(str(error)) from None


def _read_bundle(
    name: str, files: list[File], platform: str | None, notes: list[str]
) -> list[Reader]:
    """A folder or zip: one export, or else captures and logs in the order of their names."""
    texts = sorted((f for f in files if f.path.suffix.lower() in TEXT_SUFFIXES), key=_in_order)
    budget = ValueBudget()
    if slack.is_export(texts):
        check_size(name, texts)
        for file in texts:
            budget.charge(file)
        return [slack.SlackExport(texts)]
    # The rest of such an export is attachments, which can be JSON and logs too.
    texts = [f for f in texts if f.path.name.lower() in ("result.json", "export.json")] or texts
    check_size(name, texts)
    readers = []
    for file in texts:
        try:
            readers.append(_read_file(file, platform, budget))
        except _NotARecording:
            notes.append(f"{file.name} is not a recording, and was passed over.")
    if not readers:
        is_html = any(file.path.suffix.lower() == ".html" for file in files)
        raise RecordingError(f"{name}: {HTML if is_html else f'no recording in it; {EXPECTED}'}")
    return readers


def _in_order(file: File) -> list[str]:
    """So that 2.json comes before 10.json."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.name)]


def _read_file(file: File, platform: str | None, budget: ValueBudget) -> Reader:
    head = file.head(1024)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise file.error("this is UTF-16 text; save it as UTF-8")
    if head.startswith((b"\x1f\x8b", b"7z\xbc\xaf", b"Rar!")):
        raise file.error("this kind of archive cannot be read in place; unpack it first")
    if re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", head):
        raise _NotARecording(f"{file.name}: {HTML}")

    lines = _sample(file)
    if not lines:
        raise _NotARecording(f"{file.name}: the file is empty; {EXPECTED}")
    if native.is_json_lines(file, lines):
        budget.charge(file)
        return native.JsonLines(file, platform)
    if irc.is_log(lines):
        return irc.IrcLog(file)
    if b"\0" in head or head.startswith(b"%PDF"):  # Not earlier: a crash leaves zeros in a log.
        raise _NotARecording(f"{file.name}: this is not a text file; {EXPECTED}")
    if native.is_irc_capture(lines):
        return native.IrcCapture(file)
    # A bracket may also open a timestamp, in figures or in words.
    if re.match(r"\s*(\{|\[(?!\d+[-:/.]\d|[A-Z]))", lines[0]):
        budget.charge(file)
        return _read_json(file, platform)
    raise _NotARecording(f"{file.name}: this is neither JSON nor an IRC log; {EXPECTED}")


def _sample(file: File) -> list[str]:
    """The first lines, cut short, because they are parsed before the file's values are counted."""
    lines: list[str] = []
    length = 0
    for _, line in islice(file.lines(), SAMPLE_LINES):
        lines.append(line[:SAMPLE_CHARACTERS])
        length += len(lines[-1])
        if length > 4 * SAMPLE_CHARACTERS:
            break
    return lines


def _read_json(file: File, platform: str | None) -> Reader:
    documents = file.documents()
    if telegram.is_export(documents[0]):
        return telegram.TelegramExport(file, documents)
    if len(documents) == 1 and element.is_export(documents[0]):
        return element.ElementExport(file, documents[0])
    if slack.is_part_of_export(file, documents[0]):
        advice = "give the whole zip or folder, the one that holds channels.json"
        raise file.error(f"this is one file of a Slack export; {advice}")
    return native.JsonDocuments(file, documents, platform)
