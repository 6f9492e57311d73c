"""IRC logs as clients, bouncers and bots write them. Every line is counted as what it is."""

import pytest

from channels_demo.replay import open_recording
from channels_demo.replay.readers.base import NOT_A_MEMBER
from channels_demo.replay.readers.irc import NOT_TALK
from tests.replay.recordings import lines, play, reasons, slack, upload, zipped


async def read(text, name="tea.log"):
    content = text if isinstance(text, bytes) else text.encode()
    return await play(upload(name, content), "kit", bot_name="kit")


def notes(content):
    recording = open_recording(upload("tea.log", content))
    return " ".join(recording.notes(recording.cast("UKIT", "kit")))


@pytest.mark.parametrize(
    "start",
    [
        "2026-01-15 [22:44:46] <mira> ",
        "tea 2026-01-15 [22:44:46] <mira> ",
        "#tea 2026-01-15T22:44:46 <mira> ",
        "[2026-01-15] [22:44:46] <mira> ",
        "[2026/1/15 22:44:46]<mira> ",
        "2026-01-15T22:44:46  <mira> ",
        "2026-01-15 22:44:46,120 | <mira> ",
        "2026-01-15 22:44:46 UTC #tea: <mira> ",
        "[2026-01-15T14:44:46-0800] <mira!m@example.org> ",
        "[2026-01-15 23:44:46 +01] < mira> ",
        "[Thursday, January 15, 2026] [10:44:46 PM GMT] <mira>\t",
        "[Thursday, 15 January 2026] [22:44:46 CET] <@mira>\t",
        "Thu Jan 15 22:44:46 2026 <mira> ",
        "[15-Jan-2026 22:44:46] <mira> ",
        "[15.01.2026 22:44:46] <mira> ",
        "[15/01/2026 22:44:46] <mira> ",
        "01/15/26 10:44:46 p.m. <mira>: ",
        "20260115 22:44:46 <mira:#tea> ",
        "1768517086 <mira> ",
        "(01/15/2026 10:44:46 PM) mira: ",
        "Conversation with #tea at Thu 15 Jan 2026 10:00:00 PM CET on kit (irc)\n(22:44:46) mira: ",
        "# Start logging at 2026-01-15 22:00:00\n[22:44:46]  mira: ",
    ],
)
async def test_every_spelling_of_a_time_and_a_nick_gives_the_same_row(start):
    [row], summary = await read(f"{start}hello <you>\n")
    assert (f"{row.time:%F %T}", row.conversation) == ("2026-01-15 22:44:46", "#tea")
    assert (row.sender_name, row.text, summary.skipped.total()) == ("mira", "hello <you>", 0)


@pytest.mark.parametrize(
    "line",
    [
        "=== mira pokes otto",
        "[09:00] Action: mira pokes otto",
        "(09:00:00) ***mira pokes otto",
        "2000-01-01 09:00:00\t *\tmira pokes otto",
        "* mira pokes otto",
    ],
)
async def test_an_action_is_a_row_and_not_a_notice(line):
    rows, _ = await read(f"[09:00] <otto> hello\n{line}\n[09:01] <otto> ouch\n")
    assert [row.text for row in rows] == ["hello", "* mira pokes otto", "ouch"]
    assert rows[1].time == rows[0].time


@pytest.mark.parametrize(
    "line",
    [
        "=== mira [n=mira@example.org]  has joined #tea",
        "=== mira [n=mira@example.org]  has left #tea []",
        "=== mira is now known as mira_",
        "=== mode/#tea [+o mira]  by ChanServ",
        "=== ..[topic/#tea:mira] : oolong",
        "=== Topic for #tea: oolong",
        "=== Topic (#tea): set by mira at noon",
        "=== mira was kicked off #tea by otto (no)",
        "=== Netsplit a.example <-> b.example quits: mira",
        "[09:00] * Joins: mira (m@h)",
        "[09:00] mira (m@h) joined #tea.",
        "[09:00] Nick change: mira -> mira_",
        "(09:00:00) mira [m@h] entered the room.",
        "(09:00:00) mira left the room (quit: Ping timeout).",
        "[09:00] → mira joined (m@h)",
        "[09:00] <-- mira (m@h) has quit (a -> b)",
        "2000-01-01 09:00:00\t--\tMode #tea [+o mira]",
    ],
)
async def test_a_notice_is_counted_as_one(line):
    rows, summary = await read(f"[09:00] <otto> hello\n{line}\n")
    assert (len(rows), summary.skipped) == (1, {NOT_TALK: 1})


@pytest.mark.parametrize("line", ["[09:00] mira: hello", "[09:00] hello", "and a second line"])
async def test_a_line_that_cannot_be_read_is_not_passed_off_as_a_notice(line):
    _, summary = await read(f"[09:00] <otto> hello\n{line}\n")
    assert summary.unreadable == ["tea.log:2"]


async def test_odd_nicks_and_words_that_only_sound_like_notices_are_talk():
    rows, _ = await read(
        "[09:00] <Mira Ng> a\n[09:00] <mira[m]> b\n[09:00] <mira/web> c\n"
        "[09:00] * mira sets mode to happy\n[09:00] * mira has left the building\n"
        "2000-01-01 09:00:00\t--\tNotice(hal) -> #tea: built\n"
    )
    names = ["Mira_Ng", "mira[m]", "mira/web", "mira", "mira", "hal"]
    assert [row.sender_name for row in rows] == names


async def test_a_log_may_have_no_times_or_several_channels():
    rows, _ = await read("<mira> hello\n<otto> kit: hi\n")
    assert [row.reason for row in rows] == ["missing_mention", "mentioned"]
    rows, _ = await read("tea 2026-01-15 [09:00] <a> x\ncake 2026-01-15 [09:00] <b> kit: y\n")
    assert [(row.conversation, row.history) for row in rows] == [("#tea", 0), ("#cake", 0)]


async def test_a_later_date_settles_day_and_month_and_otherwise_a_note_says_what_was_assumed():
    first = b"[05/01/2026 09:00] <mira> hello\n"
    both = first + b"[13/01/2026 09:00] <mira> hello\n"
    assert [f"{row.time:%F}" for row in (await read(both))[0]] == ["2026-01-05", "2026-01-13"]
    assert "month/day" in notes(first) and "month/day" not in notes(both)


async def test_a_year_turns_in_a_log_that_names_none():
    log = "Dec 31 23:59:00 <a> x\nJan 01 00:01:00 <a> y\n"
    rows, _ = await read(log, "tea-2025-12-31.log")
    assert [f"{row.time:%F}" for row in rows] == ["2025-12-31", "2026-01-01"]


@pytest.mark.parametrize(
    "text",
    [
        "[09:00] <mira> hello\n[09:00] <mira> café\n",
        ":a!a@h PRIVMSG #tea :hello\n:a!a@h PRIVMSG #tea :café\n",
        lines(slack(0, "hello"), slack(1, "cafe")).decode().replace("cafe", "café"),
    ],
)
def test_a_file_that_is_not_utf8_is_noted(text):
    assert "tea.log is not UTF-8, first in line 2" in notes(text.encode("cp1252"))
    assert "UTF-8" not in notes(text.encode())


@pytest.mark.parametrize(
    "line",
    [
        "*\totto sets quiet on x!*@*",
        "*\totto sets channel limit to 50",
        "*\totto removes user limit",
        "*\tReceived a CTCP VERSION from otto",
        "*\t[otto] End of WHOIS list.",
        "*\tConnecting to irc.example.org (192.0.2.1:6697)",
        "<***>\tBuffer Playback...",
        "* You were kicked from #tea by otto (no)",
        "* Retrieving #tea modes...",
        "#tea created on Mon Jan 05 10:00:00 2026",
        "------------- Begin Session -------------",
        " ",
        "Mode is +nt",
        "otto kicked mira from the channel (no)",
        "You're now known as kit_",
        "Connected to IRC (irc.example.org +6697)",
        "[@otto] [ kit] [ mira]",
        "*** mira changed host to 'a@b'",
    ],
)
async def test_what_a_client_says_of_the_channel_or_session_is_a_notice(line):
    rows, summary = await read(f"[09:00] <otto> hello\n[09:00] {line}\n")
    assert (len(rows), summary.skipped) == (1, {NOT_TALK: 1})


@pytest.mark.parametrize(
    ("line", "nick", "text"),
    [
        ("\x0301[09:00] <\x0304@mira\x0f> hi", "mira", "hi"),
        ("01[09:00] <\x02mira\x02> hi", "mira", "hi"),
        ("[09:00] <mira.ng> hi", "mira_ng", "hi"),
        ("09:00\t *\tmira has quit (coffee)", "mira", "* mira has quit (coffee)"),
        ("09:00  * mira changed the topic again", "mira", "* mira changed the topic again"),
    ],
)
async def test_talk_is_not_lost_to_its_colours_its_nick_or_its_words(line, nick, text):
    rows, _ = await read(f"[09:00] <otto> hello\n{line}\n")
    assert (rows[1].sender_name, rows[1].text, rows[1].reason) == (nick, text, "missing_mention")


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("#tea.Libera.log", "Session Ident: #tea\n"),
        ("irc.libera.#tea.weechatlog", ""),
        ("libera/#tea/2026-01-15.log", ""),
        ("tea/2026-01-15.log", ""),
        ("kit_libera_#tea_20260115.log", ""),
    ],
)
async def test_the_channel_is_found_where_each_client_names_it(name, header):
    [row], _ = await read(f"{header}[09:00] <mira> hello\n", name)
    assert row.conversation == "#tea"


@pytest.mark.parametrize("name", ["libera/mira/2026-01-15.log", "irc.libera.mira.weechatlog"])
async def test_a_log_that_is_named_after_a_nick_is_a_private_chat(name):
    rows, _ = await read("[09:00] <Mira> hello\n[09:01] <kit> hi\n", name)
    assert reasons(rows) == ["direct_message", "self"]
    _, summary = await read("[09:00] <mira> hello\n[09:01] <otto> hi\n", name)
    assert summary.skipped == {NOT_A_MEMBER: 2}


async def test_a_channel_whose_name_holds_a_nick_stays_a_channel():
    [row], _ = await read("[09:00] <mira> hello\n", "#tea.mira.log")
    assert row.kind == "channel"


async def test_a_date_in_another_language_costs_no_message_and_is_noted():
    log = "**** BEGIN LOGGING AT Thu Oct 15 09:00:00 2026\nOkt 15 23:00:00 <a>\tx\n"
    log += "Okt 16 08:00:00 <a>\ty\n"
    rows, _ = await read(log)
    assert [f"{row.time:%F %H}" for row in rows] == ["2026-10-15 23", "2026-10-16 08"]
    assert "cannot be read, as 'Okt 15'" in notes(log.encode())


async def test_a_time_in_a_stray_line_does_not_start_a_new_day():
    rows, _ = await read("[09:00] <a> x\nbuild 5 at 03:00 failed\n[09:01] <a> y\n")
    assert (rows[1].time - rows[0].time).total_seconds() == 60


async def test_a_header_is_read_through_colours_odd_spaces_and_further_words():
    [row], _ = await read("\x1b[32m--- Log\xa0opened Thu Jan 15 09:00:00 2026 (CET)\n09:00 <a> x")
    assert f"{row.time:%F}" == "2026-01-15"


def test_a_folder_reads_a_day_of_actions_and_names_what_it_passes_over():
    line = b"[09:00:00] * mira waves\n"
    recording = open_recording(zipped({"#tea/2026-01-15.log": line, "#tea/old.log.1": line}))
    assert recording.total == 1
    assert "#tea/old.log.1" in recording.notes(recording.cast("mira"))[0]
