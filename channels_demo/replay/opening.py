"""Tell what a file is from what is in it, and say what to do about one that is no recording."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from channels_demo.platforms import PlatformLike, find_platform
from channels_demo.replay.files import File, RecordingError, ValueBudget, check_size, find_files
from channels_demo.replay.readers import element, irc, irc_lines, native, slack, telegram
from channels_demo.replay.readers.base import Reader, counted
from channels_demo.replay.readers.responses import Page, find_history, find_pages, merge_pages
from channels_demo.replay.recording import Recording

TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".log", ".txt", ".weechatlog")
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 1024**2
EXPECTED = (
    "give native events as JSON or JSON Lines, a Slack export (zip or folder), "
    "Telegram Desktop's result.json, Element's JSON export, a saved page of history "
    "or an IRC log ([HH:MM] <nick> text)"
)
HTML = (
    "this is an HTML export or a web page; export again with JSON as the format "
    '(in Telegram Desktop, "Machine-readable JSON")'
)


class _NotARecording(RecordingError):
    """Wrong when it is asked for by name, but only a bystander in a folder."""


def open_recording(source: Any, platform: PlatformLike | None = None) -> Recording:
    """Open a path, bytes, a binary file or a widget's upload, or a list of them in playing order.

    `platform` is needed only for native events whose shape does not show it. A recording is data,
    so it can never make the kit import a platform.
    """
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise RecordingError(f"no file was given; {EXPECTED}")
    try:
        given = find_platform(platform) if platform else None
    except LookupError as error:
        raise RecordingError(str(error)) from None
    wanted = given.name if given else None

    found: list[Reader | Page] = []
    passed_over: list[str] = []
    for each in sources:
        name, files, is_bundle = find_files(each)
        if is_bundle:
            found += _read_bundle(name, files, wanted, passed_over)
        else:
            check_size(name, files)
            found += _read_file(files[0], wanted, ValueBudget())
    readers = merge_pages([each for each in found if isinstance(each, Page)])
    readers += [each for each in found if isinstance(each, Reader)]

    shown = sorted({reader.platform for reader in readers if reader.platform})
    # The adapter judges native events. An export can only be for its own platform.
    if wanted and (other := next((r for r in readers if r.platform not in (wanted, None)), None)):
        problem = f"this is {other.kind}, but the platform is {wanted}"
        raise RecordingError(f"{name}: {problem}; replay it as {other.platform}")
    if len(shown) > 1:
        raise RecordingError(f"the files are from {' and '.join(shown)}; replay them apart")
    if not (given or shown):
        problem = "no event in it shows its platform; name one with --platform NAME or MODULE:NAME"
        raise RecordingError(f"{name}: {problem}, or else {EXPECTED}")
    runs_on = given or find_platform(shown[0])
    for reader in readers:
        reader.platform = runs_on.name
    return Recording(runs_on, readers, passed_over)


def _read_bundle(
    name: str, files: list[File], platform: str | None, notes: list[str]
) -> list[Reader | Page]:
    """A folder or zip: one export, or else captures and logs in the order of their names."""
    texts = sorted((f for f in files if f.path.suffix.lower() in TEXT_SUFFIXES), key=_in_order)
    budget = ValueBudget()
    if slack.is_export(texts):
        check_size(name, texts)
        for file in texts:
            budget.charge(file)
        export = slack.SlackExport(texts)
        notes += _passed_over(export.passed_over)
        return [export]
    # The rest of a Telegram or Element export is attachments, which can be JSON and logs too.
    texts = [file for file in texts if _is_export(file)] or texts
    check_size(name, texts)
    readers: list[Reader | Page] = []
    unread = set(files)
    for file in texts:
        with suppress(_NotARecording):
            readers += _read_file(file, platform, budget)
            unread.remove(file)
    if not readers:
        is_html = any(file.path.suffix.lower() == ".html" for file in files)
        raise RecordingError(f"{name}: {HTML if is_html else f'no recording in it; {EXPECTED}'}")
    notes += _passed_over(sorted(unread, key=_in_order))
    return readers


def _is_export(file: File) -> bool:
    """A saved response may well have the same name, and the pages beside it must be read too."""
    is_named = file.path.name.lower() in ("result.json", "export.json")
    return is_named and not re.search(rb'"(ok|chunk|code|update_id)"\s*:', file.head(100))


def _passed_over(files: list[File]) -> list[str]:
    if not files:
        return []
    names = ", ".join(file.name for file in files[:3]) + ", ..." * (len(files) > 3)
    return [f"Passed over {counted(len(files), 'file')}, not known as a recording: {names}"]


def _in_order(file: File) -> list[str]:
    """So that 2.json comes before 10.json."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.name)]


def _read_file(file: File, platform: str | None, budget: ValueBudget) -> list[Reader | Page]:
    head = file.head(1024)
    if re.match(rb"\xff\xfe|\xfe\xff|\0?([ -~]\0){4}", head):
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
        if find_history(native.parse_line(lines[0])):
            return _read_json(file, platform)
        return [native.read_json_lines(file, platform)]
    if irc_lines.is_log(lines):
        return [irc.IrcLog(file, lines)]
    if b"\0" in head or head.startswith(b"%PDF"):  # Not earlier: a crash leaves zeros in a log.
        raise _NotARecording(f"{file.name}: this is not a text file; {EXPECTED}")
    if any(map(native.IRC_LINE.match, lines)):
        return [native.Capture(file, "irc", file.lines)]
    # A bracket may also open a timestamp, in figures or in words.
    starts_as_json = re.match(r"\s*(\{|\[(?!\d+[-:/.]\d|[A-Z]))", lines[0])
    if starts_as_json or file.path.suffix.lower() == ".json":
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


def _read_json(file: File, platform: str | None) -> list[Reader | Page]:
    documents = file.documents()
    if native.is_foreign(platform):
        return [native.read_documents(file, documents, platform)]
    if pages := find_pages(file, documents):
        return [*pages]
    first = documents[0]
    if telegram.is_export(first):
        return [telegram.TelegramExport(file, documents)]
    if len(documents) == 1 and element.is_export(first):
        return [element.read_export(file, first)]
    if slack.is_part_of_export(file, first):
        advice = "give the whole zip or folder, the one that holds channels.json"
        raise file.error(f"this is one file of a Slack export; {advice}")
    return [native.read_documents(file, documents, platform)]
