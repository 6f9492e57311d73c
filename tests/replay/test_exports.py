import json

import pytest

from channels_demo.replay import RecordingError, files, open_recording
from tests.replay.recordings import T0, lines, matrix, play, reasons, slack, upload, zipped


def said(second, user, text, **more):
    return {"type": "message", "user": user, "text": text, "ts": f"{T0 + second}.000100", **more}


ROOT = said(0, "U1", "launch on Friday")
WORKSPACE = {
    "users.json": [
        {
            "id": "U1",
            "name": "ada",
            "real_name": "Ada Lovelace",
            "profile": {"display_name": "Ada"},
        },
        {"id": "U2", "name": "bob", "novelty": {}},
        {"id": "U3", "name": "hal", "is_bot": True},
        {"id": "U9", "name": "drizzle"},
    ],
    "channels.json": [{"id": "C1", "name": "café"}],
    "groups.json": [{"id": "G1", "name": "secret"}],
    "dms.json": [{"id": "D1", "members": ["U1", "U9"]}, {"id": "D2", "members": ["U1", "U2"]}],
    "mpims.json": [{"id": "G2", "name": "mpdm-1", "members": ["U1", "U2", "U9"]}],
    "café/2026-01-01.json": [ROOT, said(90_000, "U2", "<@U9> when?", thread_ts=ROOT["ts"])],
    "café/2026-01-02.json": [said(86_400, "U3", "<@U9> built"), "junk"],
    "secret/2026-01-01.json": [said(2, "U1", "ok"), said(3, "U1", "ok")],
    "D1/2026-01-01.json": [said(1, "U1", "psst")],
    "D2/2026-01-01.json": [said(4, "U1", "not for the bot")],
    "mpdm-1/2026-01-01.json": [said(5, "U9", "me")],
}


def as_folder(path):
    for name, content in WORKSPACE.items():
        (path / name).parent.mkdir(exist_ok=True)
        text = json.dumps(content, indent=1)
        (path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


def as_macos_zip(_):
    inside = {"My export/" + n.replace("é", "e\u0301"): c for n, c in WORKSPACE.items()}
    return zipped(inside | {f"__MACOSX/{n}": b"\0" for n in inside} | {"My export/._dms.json": b""})


@pytest.mark.parametrize("pack", [as_folder, as_macos_zip, lambda _: zipped(WORKSPACE)])
async def test_a_slack_export_is_replayed_in_time_order_however_it_is_packed(pack, tmp_path):
    rows, summary = await play(pack(tmp_path), "drizzle")
    assert [(row.conversation, row.reason) for row in rows] == [
        ("C1", "missing_mention"),
        ("D1", "direct_message"),
        ("G1", "missing_mention"),
        ("G1", "missing_mention"),
        ("G2", "self"),
        ("C1", "bot"),
        ("C1", "mentioned"),
    ]
    assert sorted(summary.skipped.values()) == [1, 1]
    assert summary.unreadable[0].endswith("2026-01-02.json, item 2")
    assert (rows[0].room, rows[0].sender_name) == ("café", "Ada")


async def test_a_first_mention_in_a_slack_thread_sees_its_starter():
    rows, _ = await play(zipped(WORKSPACE), "U9")
    assert "Ada (U1): launch on Friday" in rows[-1].result.context.prompt
    assert rows[-1].sent[0].body["thread_ts"] == ROOT["ts"]


@pytest.mark.parametrize("name", ["U1", "ada", "@Ada", "ada lovelace"])
def test_anybody_can_be_cast_by_id_or_name(name):
    assert open_recording(zipped(WORKSPACE)).cast(name).id == "U1"


def test_a_name_that_matches_nobody_gets_the_closest():
    with pytest.raises(RecordingError, match=r"closest: drizzle \(U9\)"):
        open_recording(zipped(WORKSPACE)).cast("drizle")


def test_a_name_that_two_people_have_is_not_guessed():
    twins = WORKSPACE | {"users.json": [{"id": f"U{n}", "real_name": "Sam"} for n in (1, 2)]}
    with pytest.raises(RecordingError, match=r"Sam \(U1\), Sam \(U2\)"):
        open_recording(zipped(twins)).cast("sam")


def test_an_unknown_id_joins_as_a_newcomer_and_is_noted():
    recording = open_recording(zipped(WORKSPACE))
    assert "newcomer" in recording.notes(recording.cast("UNEW"))[0]


def wrote(id, user, text="", second=None, **more):
    date = str(T0 + (10 * id if second is None else second))
    message = {"id": id, "type": "message", "date_unixtime": date, "text": text}
    return message | {"from": f"User {user}", "from_id": f"user{user}", **more}


def chat(type, id, *messages):
    return {"name": "Team", "type": type, "id": id, "messages": list(messages)}


async def test_a_telegram_export_has_mentions_replies_topics_and_albums():
    export = chat(
        "private_supergroup",
        55,
        wrote(2, 1, type="service", action="topic_created", title="launch"),
        wrote(3, 1, ["🌧 ", {"type": "mention", "text": "@rainbot"}, " hi"], reply_to_message_id=2),
        wrote(4, 9, "hello", reply_to_message_id=3),
        wrote(5, 1, "thanks", reply_to_message_id=4),
        wrote(6, 1, "elsewhere", reply_to_message_id=4, reply_to_peer_id="channel8"),
        wrote(7, 2, [{"type": "mention_name", "text": "Rain", "user_id": 9}], 70, photo="1.jpg"),
        wrote(8, 2, second=70, photo="2.jpg"),
        wrote(9, 1, type="service", action="clear_history"),
        {"id": 10, "type": "unsupported"},
    )
    rows, summary = await play(lines(export), "user9", bot_name="rainbot")
    assert [(row.reason, row.thread) for row in rows] == [
        ("lifecycle", None),
        ("mentioned", "2"),
        ("self", rows[2].thread),
        ("reply_to_bot", "2"),
        ("missing_mention", None),
        ("mentioned", None),
        ("merged", None),
    ]
    assert (rows[1].text, rows[1].conversation, rows[5].media) == ("🌧 hi", "-1000000000055", 2)
    assert summary.skipped.total() == 2


async def test_an_old_telegram_export_has_numbers_for_ids_and_local_dates():
    old = {"id": 1, "type": "message", "date": "2020-10-13T23:31:04", "from": None, "from_id": 42}
    rows, _ = await play(lines(chat("private_group", 5, old | {"text": "hi"})), 9)
    assert (rows[0].sender, rows[0].conversation, rows[0].time.hour) == ("42", "-5", 23)


async def test_a_telegram_account_is_merged_by_time_without_other_peoples_dms():
    chats = [
        chat("personal_chat", 9, wrote(1, 1, "to the bot"), wrote(4, 9, "from it")),
        chat("personal_chat", 2, wrote(2, 2, "private")),
    ]
    account = {
        "personal_information": {"user_id": 1, "first_name": "Ada"},
        "chats": {"list": chats},
        "left_chats": {"list": [chat("private_group", 5, wrote(3, 2, "in a group"))]},
    }
    rows, summary = await play(zipped({"Export/result.json": account, "files/x.json": b"{"}), 9)
    assert reasons(rows) == ["direct_message", "missing_mention", "self"]
    assert (rows[0].conversation, summary.skipped.total()) == ("1", 1)


def element(*events):
    return lines({"room_name": "general", "exported_by": "Ada", "messages": list(events)})


async def test_an_element_export_keeps_threads_and_ignores_the_exporters_membership():
    relation = {"m.relates_to": {"rel_type": "m.thread", "event_id": "$1"}}
    mention = matrix(3, "well?", **relation, **{"m.mentions": {"user_ids": ["@bot:x"]}})
    rows, summary = await play(
        element(
            mention | {"unsigned": {"membership": "leave"}},
            matrix(1, "the root"),
            matrix(2, "a notice in between", "@hal:x", msgtype="m.notice", **relation),
            matrix(4, "** Unable to decrypt **", msgtype="m.bad.encrypted"),
        ),
        "@bot:x",
    )
    assert reasons(rows) == ["missing_mention", "notice", "mentioned"]
    prompt = rows[2].result.context.prompt
    assert "the root" in prompt and "in between" in prompt and "general" in prompt
    assert summary.skipped.total() == 1


@pytest.mark.parametrize(("bot", "other"), [("ada", "@bob:x"), ("Bobby", "@ada:x")])
async def test_either_side_of_an_element_dm_can_be_the_bot(bot, other):
    content = {"membership": "invite", "is_direct": True, "displayname": "Bobby"}
    invite = matrix(1, "") | {"type": "m.room.member", "state_key": "@bob:x", "content": content}
    rows, _ = await play(element(invite, matrix(2, "hi", other)), bot)
    assert rows[1].reason == "direct_message"


LOGS = {
    "plain": "[23:59] <ada> ok\n[23:59] <ada> ok\n=== x is now known as y\n[00:01] <@bob> bot: hi",
    "irssi": "--- Log opened Thu Jan 01 23:00:00 2026\n23:59 < ada> ok\n23:59 <+ada> ok\n"
    "23:59 -!- x [x@h] has joined #a\n--- Day changed Fri Jan 02 2026\n00:01 <@bob> bot: hi",
    "weechat": "2026-01-01 23:59:00\tada\tok\n2026-01-01 23:59:00\tada\tok\n"
    "2026-01-01 23:59:30\t-->\tx (x@h) has joined #a\n2026-01-02 00:01:00\t@bob\tbot: hi",
    "znc": "[23:59:00] <ada> ok\n[23:59:00] <ada> ok\n[23:59:30] *** Joins: x (x@h)\n"
    "[00:01:00] <bob> bot: hi",
    "hexchat": "**** BEGIN LOGGING AT Thu Jan  1 23:00:00 2026\n\nJan 01 23:59:00 <ada>\tok\n"
    "Jan 01 23:59:00 <ada>\tok\nJan 01 23:59:30 *\tx (x@h) has joined #a\n"
    "Jan 02 00:01:00 <bob>\tbot: hi",
    "zoned": "[2026-01-02T00:59:00+01:00] <ada> ok\n[2026-01-01T23:59:00.000Z] <ada> ok\n"
    "[2026-01-01T23:59:30Z] *** x quit\n[2026-01-02T00:01:00Z] <bob> bot: hi",
    "twelve": "[11:59 PM] <ada> ok\n[11:59 PM] <ada> ok\n[11:59 PM] * x has quit (bye)\n"
    "[12:01 AM] <bob> bot: hi",
}


@pytest.mark.parametrize("client", LOGS)
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
async def test_irc_logs_of_every_client_give_the_same_rows(client, mark, newline):
    content = (mark + LOGS[client].replace("\n", newline)).encode()
    rows, summary = await play(upload("#rain_20260101.log", content), "bot", bot_name="bot")
    assert [(f"{row.time:%d %H:%M}", row.sender_name, row.text, row.reason) for row in rows] == [
        ("01 23:59", "ada", "ok", "missing_mention"),
        ("01 23:59", "ada", "ok", "missing_mention"),
        ("02 00:01", "bob", "hi", "mentioned"),
    ]
    assert (rows[2].history, rows[2].conversation, summary.skipped.total()) == (2, "#rain", 1)


@pytest.mark.parametrize(
    "line",
    [
        "*\tNow talking on #rain",
        "*\tTopic for #rain is: ask bot",
        "*\tChanServ gives channel operator status to ada",
        "*\tbob (b@h) has joined",
        "*\tada has kicked bob from #rain (bye)",
        "*\tada has changed the topic to: bot",
        "*\tYou are now known as ada",
        "*\tDisconnected (Connection reset)",
        "* Set by ada on Mon Jan 05",
        "* bob (b@h) Quit (Ping timeout)",
        "* bob → bobby",
        "* ChanServ set +o ada",
    ],
)
async def test_a_clients_own_remark_is_nobodys_message(line):
    rows, summary = await play(f"[10:00] {line}\n[10:01] <bot> hi".encode(), "bot")
    assert (reasons(rows), summary.skipped.total(), summary.unreadable) == (["self"], 1, [])


@pytest.mark.parametrize("start", ["\x0306[10:00] * ada", "[10:00] • ada:", "[10:00] — ada"])
async def test_an_action_is_read_as_each_client_writes_it(start):
    rows, _ = await play(f"{start} gives bob a tent\n[10:01] <bot> hi".encode(), "bot")
    assert rows[0].text == "* ada gives bob a tent"


async def test_an_irc_log_has_actions_notices_and_stray_bytes():
    log = b"[10:00]  * ada waves\n\0\0[10:00] \x1b[1m-hal- built\n"
    log += b"[10:01] <bot> caf\xe9\nnoise\n[09:59] <ada>"
    rows, summary = await play(log, "BOT")
    assert reasons(rows) == ["missing_mention", "notice", "self", "missing_mention"]
    assert (rows[0].text, rows[3].time) == ("* ada waves", rows[2].time)
    assert summary.unreadable == ["upload:4"]


async def test_irc_lines_from_a_server_are_native_events():
    rows, _ = await play(b"PING :x\r\n:ada!a@h PRIVMSG #a :bot: hi\r\n", "bot")
    assert reasons(rows) == ["lifecycle", "mentioned"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html>\n<html>", "HTML export.*JSON"),
        (zipped({"messages.html": b"<html>"}), "HTML export"),
        (zipped({"a.png": b""}), "no recording in it"),
        (zipped(WORKSPACE)[:-40], "damaged or incomplete"),
        (zipped(WORKSPACE | {"D1/2026-01-01.json": b'[{"a'}), "D1/2026-01-01.json.*truncated"),
        (lines(WORKSPACE["D1/2026-01-01.json"]), "give the whole zip or folder"),
        (b'{\n"a": 1,,\n"b": 2}', "not valid JSON at line 2"),
        (b"[" * 100_000, "nest at most 100"),
        (upload("a.json", b'// mine\n{\n"a": 1\n}'), "not valid JSON at line 1"),
        (b'{"name": "left-pad"}', "--platform"),
        (b"name,age\nada,36\n", "neither JSON nor an IRC log"),
        (b"[2026-01-01 10:00:00] INFO started\n", "neither JSON nor an IRC log"),
        (b"10:00:00 INFO: started\n10:00:01 ERROR: stopped\n", "neither JSON nor an IRC log"),
        (b'{"ok": false, "error": "not_in_channel"}', "error not_in_channel.*fetch it again"),
        (b'{"errcode": "M_FORBIDDEN", "error": "no"}', "error M_FORBIDDEN"),
        (lines({"chunk": []}, {"errcode": "M_LIMIT_EXCEEDED"}), "page 2.*M_LIMIT_EXCEEDED"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not a text file"),
        ("[10:00] <a> hi".encode("utf-16"), "save it as UTF-8"),
        (b'{"chats": {"list": 3}}', "export again"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_told_what_is_wrong(content, message):
    with pytest.raises(RecordingError, match=message):
        open_recording(content)


def test_an_export_cut_anywhere_is_called_truncated():
    export = chat("private_group", 5, wrote(1, 1, "é\n\x01", width=1.5, closed=False))
    whole = json.dumps(export, indent=1, ensure_ascii=False).encode()
    for end in range(1, len(whole)):
        with pytest.raises(RecordingError, match="truncated"):
            open_recording(whole[:end])


def test_the_size_limit_counts_what_a_zip_unpacks_to(monkeypatch):
    monkeypatch.setattr(files, "MAX_EXPORT_BYTES", 50_000)
    assert open_recording(zipped(WORKSPACE | {"video.mp4": b" " * 60_000})).total == 9
    with pytest.raises(RecordingError, match="1 GiB"):
        open_recording(zipped(WORKSPACE | {"D1/2026-01-02.json": b" " * 60_000}))


@pytest.mark.parametrize(("given", "noted"), [({}, True), ({"room_id": "!r:x"}, False)])
def test_a_room_id_that_had_to_be_made_up_is_noted(given, noted):
    export = {"room_name": "Team", "messages": [{"sender": "@a:x", "type": "m.reaction"} | given]}
    recording = open_recording(json.dumps(export).encode())
    assert ("!Team:export" in " ".join(recording.notes(recording.cast("a")))) == noted


def test_platforms_are_not_mixed_up():
    with pytest.raises(RecordingError, match="replay it as slack"):
        open_recording(zipped(WORKSPACE), "Telegram")
    with pytest.raises(RecordingError, match="matrix and slack"):
        open_recording([lines(slack(0, "hi")), element()])
    with pytest.raises(RecordingError, match="did you mean 'slack'"):
        open_recording(b"{}", "slak")


async def test_every_public_export_adds_up(shared):
    corpus = shared / "corpus"
    days = (corpus / "slack/workspace-export").glob("*/*.json")
    cases = [(corpus / "slack/workspace-export", "user1", sum(len(load(day)) for day in days))]
    for path in (corpus / "telegram/desktop-export").iterdir():
        cases.append((path, 1, len(load(path)["messages"])))
    cases += [(path, "ubottu", 1250) for path in (corpus / "irc/ubuntu-logs").glob("*.raw.txt")]
    assert len(cases) == 10
    for path, bot, count in cases:
        rows, summary = await play(path, bot)
        assert len(rows) + summary.skipped.total() == count
        assert not summary.unreadable and not any(row.problem for row in rows)
        assert "duplicate" not in reasons(rows)


async def test_the_recorded_slack_thread_gets_two_replies(shared):
    rows, _ = await play(
        sorted(shared.glob("corpus/slack/vercel-webhook-log/0[1-7]*")), "U00FAKEBOT01"
    )
    threads = [call.body["thread_ts"] for row in rows for call in row.sent]
    assert threads == [rows[0].id.partition(":")[2]] * 2


def load(path):
    return json.loads(path.read_bytes())
