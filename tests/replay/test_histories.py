"""Saved API responses, what an export's messages hold, and the threads that an export lacks."""

import json

import pytest

from channels_demo.replay import RecordingError, open_recording
from tests.replay.recordings import T0, lines, matrix, play, reasons, telegram, upload, zipped
from tests.replay.test_exports import WORKSPACE, chat, element, said, wrote


def notes(source, bot):
    recording = open_recording(source)
    return " ".join(recording.notes(recording.cast(bot)))


def matrix_page(*numbers):
    chunk = [matrix(number, str(number)) | {"room_id": "!r:x"} for number in numbers]
    return {"chunk": chunk, "start": "s", "end": "e"}


def slack_page(*numbers):
    return {"ok": True, "messages": [said(n, "U1", str(n)) for n in numbers], "has_more": False}


def feishu_page(*numbers):
    items = [
        {
            "message_id": f"om_{number}",
            "chat_id": "oc_1",
            "create_time": str((T0 + number) * 1000),
            "msg_type": "text",
            "body": {"content": json.dumps({"text": str(number)})},
            "sender": {"id": "ou_ada", "id_type": "open_id", "sender_type": "user"},
        }
        for number in numbers
    ]
    return {"code": 0, "data": {"has_more": False, "items": items}}


LAYOUTS = {
    "one page": lambda page: json.dumps(page(4, 3, 2, 1), indent=1).encode(),
    "a page a line": lambda page: lines(page(4, 3), page(2, 1), page()),
    "an array": lambda page: lines([page(4, 3), page(2, 1)]),
    "a page a file": lambda page: zipped({"tea-1.json": page(4, 3), "tea-2.json": page(2, 1)}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("page", "bot"), [(matrix_page, "@b:x"), (slack_page, "UBOT"), (feishu_page, "ou_bot")]
)
async def test_pages_of_history_are_played_oldest_first_in_one_room(page, bot, layout):
    rows, _ = await play(LAYOUTS[layout](page), bot)
    assert [row.text for row in rows] == ["1", "2", "3", "4"]
    assert len({row.conversation for row in rows}) == 1


async def test_a_context_response_has_its_event_between_the_others_and_names_from_its_state():
    member = {"type": "m.room.member", "state_key": "@ada:x", "sender": "@ada:x"}
    member["content"] = {"membership": "join", "displayname": "Ada"}
    before = [matrix(2, "2"), matrix(1, "1")]
    context = {"events_before": before, "event": matrix(3, "3"), "state": [member]}
    rows, _ = await play(lines(context | {"events_after": [matrix(4, "4")]}), "@b:x")
    assert [(row.sender_name, row.text) for row in rows] == [("Ada", n) for n in "1234"]


async def test_slack_history_takes_its_room_from_the_files_name_and_says_if_that_is_no_id():
    assert "must call it C-general" in notes(upload("general.json", lines(slack_page(1))), "UB")
    rows, _ = await play(upload("D0123.json", lines(slack_page(1))), "UB")
    assert (rows[0].conversation, rows[0].reason) == ("D0123", "direct_message")


@pytest.mark.parametrize("key", ["result", "updates"])
async def test_events_are_found_in_an_envelope(key):
    rows, _ = await play(lines({"ok": True, key: [telegram(1, 0, text="hi")] * 2}), 9)
    assert reasons(rows) == ["direct_message", "duplicate"]


async def test_the_public_matrix_responses_add_up(shared):
    for name, count in ("room_messages", 3), ("context", 2):
        rows, _ = await play(shared / f"corpus/matrix/nio/{name}.json", "@b:x")
        assert len(rows) == count and not any(row.problem for row in rows)


def rich(text):
    return {"blocks": [{"type": "paragraph", "text": {"type": "plain", "text": text}}]}


@pytest.mark.parametrize(
    "content",
    [
        {"todo_list": {"title": "Shopping", "answers": [{"text": "oolong", "id": 1}]}},
        {"poll": {"question": "?", "answers": [{"text": [{"type": "bold", "text": "oolong"}]}]}},
        {"game_title": "Brew", "game_description": "oolong"},
        {"invoice_information": json.dumps({"title": "oolong"})},
        {"giveaway_information": {"additional_prize": "oolong"}},
        {"contact_information": {"first_name": "oolong"}},
        {"place_name": "oolong"},
        {"rich_message": rich("oolong")},
        {"text": "Buy", "inline_bot_buttons": [[{"type": "url", "text": "oolong", "data": "u"}]]},
    ],
    ids=lambda content: list(content)[-1],
)
async def test_the_words_in_an_exported_card_reach_the_agent(content):
    [row], _ = await play(lines(chat("personal_chat", 1, wrote(1, 1) | content)), 9)
    assert row.result.context.prompt.count("oolong") == 1


def test_a_telegram_export_that_begins_after_its_topics_says_so():
    topic = wrote(5, 1, type="service", action="topic_created", title="tea")
    later = wrote(60, 1, "hi", reply_to_message_id=5)
    assert "topic" in notes(lines(chat("private_supergroup", 7, later)), 9)
    assert "topic" not in notes(lines(chat("private_supergroup", 7, topic, later)), 9)


def test_slack_history_says_which_threads_it_lacks():
    root = said(0, "U1", "root", reply_count=1)
    reply = said(1, "U1", "reply", thread_ts=root["ts"])

    def about(*messages):
        return notes(lines({"ok": True, "messages": messages}), "UB")

    assert "lacks replies in 1 thread" in about(root)
    assert "lacks the start of 1 thread" in about(reply)
    assert "lacks" not in about(root, reply) + notes(zipped(WORKSPACE), "U9")


def test_an_element_export_says_which_threads_it_lacks():
    root = matrix(1, "root") | {"unsigned": {"m.relations": {"m.thread": {"count": 1}}}}
    reply = matrix(2, "reply", **{"m.relates_to": {"rel_type": "m.thread", "event_id": "$1"}})
    assert "lacks replies in 1 thread" in notes(element(root), "@b:x")
    assert "lacks the start of 1 thread" in notes(element(reply), "@b:x")
    assert "lacks" not in notes(element(root, reply), "@b:x")


@pytest.mark.parametrize(("user", "reason"), [("U1", "mentioned"), ("U3", "bot"), ("U77", "bot")])
async def test_the_list_of_users_says_whether_a_post_through_an_app_is_a_persons(user, reason):
    post = said(0, user, "<@U9> hi", bot_id="B1", app_id="A1")
    export = {"users.json": WORKSPACE["users.json"], "general/2026-01-01.json": [post]}
    assert reasons((await play(zipped(export), "U9"))[0]) == [reason]


async def test_saved_replies_join_the_room_whose_history_has_their_root():
    root = said(0, "U1", "launch", thread_ts=f"{T0}.000100", reply_count=1)
    reply = said(5, "U2", "<@UB> when?", thread_ts=root["ts"])
    pages = {"a-thread.json": [root, reply], "general.json": [said(9, "U1", "later"), root]}
    source = zipped({name: {"ok": True, "messages": each} for name, each in pages.items()})
    rows, _ = await play(source, "UB")
    assert reasons(rows) == ["missing_mention", "duplicate", "mentioned", "missing_mention"]
    assert rows[2].conversation == "C-general" and "lacks" not in notes(source, "UB")
    assert rows[2].result.context.prompt.count("launch") == 1


async def test_search_results_keep_their_own_rooms():
    matches = [said(n, "U1", "hi", channel={"id": f"C{n}"}) for n in (2, 1)]
    rows, _ = await play(lines({"ok": True, "messages": {"matches": matches}}), "UB")
    assert [row.conversation for row in rows] == ["C1", "C2"]
    results = [{"result": matrix(n, "hi") | {"room_id": f"!{n}:x"}} for n in (1, 2)]
    found = {"search_categories": {"room_events": {"results": results}}}
    rows, _ = await play(lines(found), "@b:x")
    assert [row.conversation for row in rows] == ["!1:x", "!2:x"]


async def test_events_of_one_millisecond_are_played_in_the_order_they_were_sent():
    chunk = [matrix(n, str(n)) | {"origin_server_ts": T0 * 1000} for n in (2, 1)]
    rows, _ = await play(lines({"chunk": chunk}), "@b:x")
    assert [row.text for row in rows] == ["1", "2"]


def test_a_page_with_the_name_of_an_export_does_not_hide_the_others():
    pages = {"result.json": slack_page(1), "result2.json": slack_page(2)}
    assert open_recording(zipped(pages)).total == 2


def test_a_file_in_a_slack_room_that_is_no_day_is_named():
    export = WORKSPACE | {"secret/2026-01-02 (1).json": [], "integration_logs.json": []}
    assert "1 file, not known as a recording: upload/secret/2026" in notes(zipped(export), "U9")


async def test_a_telegram_chat_without_an_id_is_not_left_out():
    oldest = {"name": "Tea", "type": "private_group", "messages": [wrote(1, 1, "hi")]}
    rows, _ = await play(lines({"chats": {"list": [oldest, chat("private_group", 5)]}}), 9)
    assert [row.text for row in rows] == ["hi"]


def test_a_telegram_date_in_another_spelling_is_named():
    message = {"id": 1, "type": "message", "date": "31/01/2024 10:00", "from_id": 1, "text": "hi"}
    assert "'31/01/2024 10:00'" in notes(lines(chat("private_group", 5, message)), 9)


def in_room(number, text, relation=None, **more):
    related = {"m.relates_to": relation} if relation else {}
    return matrix(number, text, **related, **more) | {"room_id": "!r:x"}


@pytest.mark.parametrize(
    "pack", [lambda *events: [lines(*events)], lambda *events: [*map(lines, events)]]
)
async def test_a_matrix_capture_answers_for_quotes_and_threads_as_they_then_read(pack):
    thread = {"rel_type": "m.thread", "event_id": "$1"}
    edit = {"rel_type": "m.replace", "event_id": "$1"}
    events = (
        in_room(1, "at 8", sender="@bob:x"),
        in_room(2, "* at 9", edit, sender="@bob:x", **{"m.new_content": {"body": "at 9"}}),
        in_room(3, "* at 4", edit, sender="@eve:x", **{"m.new_content": {"body": "at 4"}}),
        in_room(4, "bot: why?", {"m.in_reply_to": {"event_id": "$1"}}),
        in_room(5, "bot: sure?", thread),
        in_room(6, "later", thread),
    )
    rows, _ = await play(pack(*events), "@bot:x")
    quote = rows[3].result.context.supplemental.quote
    assert (quote.sender.id, quote.body, quote.unread) == ("@bob:x", "at 9", ())
    assert [each.body for each in rows[4].result.context.supplemental.thread] == ["at 9"]
    assert not any(row.result.warnings for row in rows)


async def test_matrix_times_in_seconds_are_noted_and_in_an_export_mended():
    event = in_room(0, "hi") | {"origin_server_ts": T0}
    export = json.dumps({"room_name": "r", "messages": [event]}).encode()
    (row,), _ = await play(export, "@bot:x")
    assert (row.as_dict()["time"].timestamp(), row.result.event.timestamp) == (T0, T0 * 1000)
    assert "read as seconds" in notes(export, "@bot:x")
    assert "times in 1970" in notes(lines(event), "@bot:x")


async def test_a_slack_page_needs_nothing_but_its_messages():
    page = {"messages": [{"type": "message", "user": "U1", "text": "hi", "ts": f"{T0}.000100"}]}
    rows, _ = await play(json.dumps(page).encode(), "U0BOT")
    assert reasons(rows) == ["missing_mention"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'{"code": 230002, "msg": "no"}', "answered with the error 230002"),
        ("[12:00] <ada> hi\n".encode("utf-16-le"), "UTF-16"),
    ],
)
def test_a_saved_feishu_error_and_unmarked_utf16_are_named(content, problem):
    with pytest.raises(RecordingError, match=problem):
        open_recording(content)
