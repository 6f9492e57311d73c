import pytest

from channels_demo.slack import SlackSimulator


@pytest.fixture
def sim():
    return SlackSimulator()


def post(sim, text, **more):
    return sim.call("chat.postMessage", {"channel": "C0GENERAL", "text": text} | more)


def test_two_simulators_make_the_same_events():
    first, second = (SlackSimulator().say("ada", "@bot hi").events for _ in range(2))
    assert first == second


def test_only_a_mention_outside_a_dm_has_a_twin(sim):
    said = [sim.say("ada", "@bot a"), sim.say("ada", "a"), sim.say("ada", "@bot a", room="dm")]
    assert [len(each.events) for each in said] == [2, 1, 1]


def test_any_names_get_distinct_ids(sim):
    people = [sim.add_person(name).id for name in ("a-b", "ab", "AB", "zoë")]
    assert len(set(people)) == 4
    assert all(id.isascii() and id.isalnum() for id in people)


@pytest.mark.parametrize(
    ("method", "body", "error"),
    [
        ("chat.postMessage", {"channel": "C0NOWHERE", "text": "a"}, "channel_not_found"),
        ("chat.postMessage", {"text": " "}, "no_text"),
        ("chat.postMessage", {"text": "a", "thread_ts": "1.0"}, "invalid_thread_ts"),
        ("chat.update", {"text": "a", "ts": "1.0"}, "message_not_found"),
        ("conversations.replies", {"ts": "1.0"}, "thread_not_found"),
        ("conversations.open", {"users": "U9"}, "user_not_found"),
        ("files.getUploadURLExternal", {"filename": "a", "length": 0}, "invalid_arguments"),
        ("files.completeUploadExternal", {"channel_id": "C0GENERAL"}, "file_not_found"),
        ("chat.shout", {}, "unknown_method"),
    ],
)
async def test_a_bad_call_is_refused_and_shows_nothing(sim, method, body, error):
    assert await sim.call(method, {"channel": "C0GENERAL"} | body) == {"ok": False, "error": error}
    assert not sim.sent


async def test_only_its_own_message_can_be_edited_and_only_within_the_limit(sim):
    own, other = (await post(sim, "a"))["ts"], sim.say("ada", "b").id
    errors = [
        (await sim.call("chat.update", {"channel": "C0GENERAL", "ts": ts, "text": text}))["error"]
        for ts, text in [(other, "c"), (own, "c" * 4001)]
    ]
    assert errors == ["cant_update_message", "msg_too_long"]


async def test_a_huge_post_is_cut_with_only_a_warning(sim):
    response = await post(sim, "a" * 50_000)
    assert (response["ok"], len(sim.sent[0].text)) == (True, 40_000)


@pytest.mark.parametrize(
    ("text", "more", "shown", "pings"),
    [
        ("<!channel> *go*", {}, "@channel go", True),
        ("&lt;!channel&gt; @here", {}, "<!channel> @here", False),
        ("@here", {"link_names": True}, "@here", True),
        ("<@U0ADA> `*a*` <https://x.io|b> a_b_c", {}, "@ada *a* b a_b_c", False),
        ("*a*", {"mrkdwn": False}, "*a*", False),
    ],
)
async def test_a_post_is_kept_as_people_see_it_and_echoed_as_sent(sim, text, more, shown, pings):
    await post(sim, text, **more)
    assert (sim.sent[0].text, sim.sent[0].pings_room) == (shown, pings)
    assert [echo["event"]["text"] for echo in sim.take_echoes()] == [text]


async def test_the_whole_workspace_takes_fifty_edits_a_minute(sim):
    own = [await post(sim, "a", channel=channel) for channel in ("C0GENERAL", "C00RANDOM")]
    edits = [{"channel": each["channel"], "ts": each["ts"], "text": "b"} for each in own] * 26
    answers = [await sim.call("chat.update", body) for body in edits]
    assert [each.get("retry_after") for each in answers] == [None] * 50 + [60] * 2


async def test_a_section_has_a_lower_limit_and_pings_unless_it_is_verbatim(sim):
    def blocks(text):
        return [{"type": "section", "text": {"type": "mrkdwn", "text": text}}]

    assert (await post(sim, "a", blocks=blocks("a" * 3001)))["error"] == "invalid_blocks"
    await post(sim, "a", blocks=blocks("@here"))
    assert [(each.text, each.pings_room) for each in sim.sent] == [("@here", True)]


async def test_a_reply_does_not_clear_the_newer_status(sim):
    root = sim.say("ada", "hi").id
    place = {"channel_id": "C0GENERAL", "thread_ts": root}
    assert not (await sim.call("agents.sessions.setStatus", place | {"status": ""}))["ok"]
    await sim.call("agents.sessions.setStatus", place | {"status": "processing"})
    await post(sim, "a", thread_ts=root)
    assert sim.statuses == {root: "processing"}
