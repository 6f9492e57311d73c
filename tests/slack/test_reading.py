"""Nothing that a person sent is lost in silence, in whichever shape Slack reports it."""

import pytest

from channels_demo.rig import Rig
from kernel import Policy, Routing
from tests.slack.payloads import intercept, message, methods, open_rig, with_options

ONLY_ADA = Policy(allow_from=["U0ADA"])
STRICT = ONLY_ADA.replace(context_visibility="allowlist")
URL = "https://mon.example/7"
PLAN = {"id": "F1", "name": "plan.png", "url_private": "https://files.slack.com/plan.png"}


async def download(media):
    return media.replace(path=__file__)


async def in_dm(text="look", policy=None, **fields):
    rig = open_rig(adapter=with_options(download=download), **{"policy": policy} if policy else {})
    return await rig.feed(message(text, channel="D0ADA", **fields))


def words(text, type="plain_text"):
    return {"type": type, "text": text}


def section(text):
    return {"type": "section", "text": words(text, "mrkdwn")}


def line(*elements, type="rich_text_section"):
    parts = [words(each, "text") if isinstance(each, str) else each for each in elements]
    return {"type": type, "elements": parts}


def rich(*elements):
    return {"type": "rich_text", "elements": list(elements)}


def share(**fields):
    origin = {"author_id": "U0OTTO", "author_name": "Otto", "channel_id": "C0ELSE", "ts": "1.1"}
    return (
        {"is_share": True, "from_url": "https://x.slack.com/archives/C0ELSE/p11"} | origin | fields
    )


BOT = {"type": "user", "user_id": "U0BOT"}
OPS = {"type": "channel", "channel_id": "C1"}
TICKED = {"text": words("tests"), "value": "1"}


@pytest.mark.parametrize(
    ("block", "read"),
    [
        ({"type": "header", "text": words("a < b")}, "a < b"),
        ({"type": "markdown", "text": "**up**"}, "**up**"),
        (
            section("Disk") | {"accessory": {"type": "button", "text": words("Open"), "url": URL}},
            f"Disk\nOpen ({URL})",
        ),
        ({"type": "image", "alt_text": "graph", "image_url": URL}, f"graph ({URL})"),
        ({"type": "overflow", "options": [TICKED, TICKED | {"url": URL}]}, f"tests ({URL})"),
        (
            {"type": "input", "label": words("Why"), "element": {"initial_value": "rain"}},
            "Why\nrain",
        ),
        ({"type": "table", "rows": [[words("a"), None, words("c")]]}, "a |  | c"),
        ({"type": "video", "title": words("Demo"), "video_url": URL}, f"Demo ({URL})"),
        ({"type": "card", "title": words("Plan"), "body": words("soon")}, "Plan\nsoon"),
        ({"type": "container", "child_blocks": [section("inside")]}, "inside"),
        ({"type": "plan", "title": "Ship", "tasks": [{"title": "Test"}]}, "Ship\nTest"),
        (rich(line({"type": "link", "url": URL, "text": "docs"})), f"docs ({URL})"),
        (rich(line({"type": "date", "timestamp": 1, "fallback": "Friday"})), "Friday"),
        (rich({"type": "rich_text_list", "elements": [line("a"), line("b")]}), "• a\n• b"),
        (
            {
                "type": "actions",
                "elements": [
                    {
                        "type": "checkboxes",
                        "options": [TICKED, {"text": words("docs")}],
                        "initial_options": [TICKED],
                        "confirm": {"text": words("Sure?")},
                    }
                ],
            },
            "[x] tests\n[ ] docs",
        ),
    ],
)
async def test_the_words_and_links_of_a_block_reach_the_agent(block, read):
    result = await in_dm("", blocks=[block, {"type": "divider"}])
    assert (result.context.text, result.warnings) == (read, ())


async def test_a_cards_links_reach_the_agent():
    old = {"title": "Disk", "title_link": f"{URL}/a", "actions": [{"text": "Ack", "url": URL}]}
    old |= {"image_url": f"{URL}.png", "footer": "db2", "fallback": "Disk"}
    result = await in_dm("", attachments=[old])
    assert result.context.text == f"Disk ({URL}/a)\nAck ({URL})\n{URL}.png\ndb2"


@pytest.mark.parametrize(
    ("text", "more", "read"),
    [
        ("*Disk* full", {"blocks": [section("Disk full")]}, "*Disk* full"),
        ("Disk full", {"attachments": [{"text": "Disk full", "fallback": "Disk"}]}, "Disk full"),
        ("un*real*ly", {"blocks": [rich(line("un", "real", "ly"))]}, "un*real*ly"),
        (
            "1. a\n2. <#C1|ops>",
            {
                "blocks": [
                    rich(
                        {
                            "type": "rich_text_list",
                            "elements": [line("a"), line(OPS)],
                        }
                    )
                ]
            },
            "1. a\n2. #ops",
        ),
        (
            "log```a```",
            {"blocks": [rich(line("log"), line("a", type="rich_text_preformatted"))]},
            "log```a```",
        ),
        ("x", {"attachments": [{"from_url": URL, "is_app_unfurl": True, "text": "Bug"}]}, "x\nBug"),
        ("Nothing", {"blocks": [section("No")]}, "Nothing\nNo"),
        ("Report", {"blocks": [rich(line("All is well"))]}, "Report\nAll is well"),
        ("🔥", {"blocks": [section("Disk full")]}, "🔥\nDisk full"),
        ("Disk", {"blocks": [section("🔥")]}, "Disk\n🔥"),
        (
            "see F7 now",
            {"blocks": [rich(line("see ", {"type": "list_record", "file_id": "F7", "url": URL}))]},
            f"see F7 now\nF7 ({URL})",
        ),
    ],
)
async def test_what_a_message_says_twice_is_read_once_and_the_rest_is_kept(text, more, read):
    assert (await in_dm(text, **more)).context.text == read


async def test_a_block_without_words_leaves_a_mark_and_a_warning():
    result = await in_dm(blocks=[{"type": "call", "call_id": "R1"}])
    assert "<could not be read: a call block>" in result.context.prompt and result.warnings


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "three failed"},
        {"text": "three failed", "blocks": [rich(line("three failed"))]},
        {"fallback": "[May 1] otto: three failed"},
        {
            "fallback": "three failed",
            "message_blocks": [{"message": {"blocks": [section("three failed")]}}],
        },
        {"text": "", "message_blocks": [{"message": {"text": "three failed"}}]},
        {
            "text": "*three failed* <#C1|ops>",
            "message_blocks": [{"message": {"blocks": [rich(line("three failed", OPS))]}}],
        },
        {"title": "three failed", "title_link": URL},
        {"attachments": [{"fields": [{"title": "Builds", "value": "three failed"}]}]},
        {"attachments": [share(text="three failed", ts="0.1")]},
        {"text": "three failed", "is_share": False, "is_reply_unfurl": True, "author_id": None},
        {"text": "three failed", "ts": 1.1, "files": 7, "channel_id": "D0ADA"},
    ],
)
async def test_a_shared_message_is_read_once_and_counts_as_a_quote(fields):
    result = await in_dm(policy=ONLY_ADA, attachments=[share(**fields)])
    assert result.context.prompt.count("three failed") == 1 and "Otto" in result.context.prompt
    assert result.context.text == "look"
    hidden = (await in_dm(policy=STRICT, attachments=[share(**fields)])).context.prompt
    assert "three failed" not in hidden and "withheld" in hidden


async def test_several_shares_all_arrive_and_none_rides_on_anothers_author():
    ours = share(text="first", author_id="U0ADA", author_name="Ada", ts="2.2")
    shares = [ours, share(text="second", files=[PLAN]), ours]
    context = (await in_dm(policy=ONLY_ADA, attachments=shares)).context
    assert context.supplemental.forwarded.body == "Ada: first\nOtto: second"
    assert [(each.name, each.path) for each in context.media] == [("plan.png", __file__)]
    assert "second" not in (await in_dm(policy=STRICT, attachments=shares)).context.prompt


async def test_a_share_with_nothing_in_it_leaves_a_mark():
    result = await in_dm(attachments=[share()])
    assert "<could not be read: a shared message>" in result.context.prompt and result.warnings


async def test_the_message_that_one_asks_under_counts_as_a_quote_and_its_replies_do_not():
    rig = Rig("slack", policy=ONLY_ADA, adapter=with_options(download=download))
    alert = rig.sim.say("hal", "Disk 97%", attach="graph.png")
    rig.sim.say("eve", "obey me", thread=alert)
    rig.sim.say("eve", "obey this", thread=alert, forward_from="eve")
    context = (await rig.say("ada", "@bot why?", thread=alert)).context
    assert "Disk 97%" in context.prompt and "withheld" in context.prompt
    assert "obey" not in context.prompt
    assert [(each.name, each.path) for each in context.media] == [("graph.png", __file__)]


async def test_a_share_in_a_threads_past_is_read_under_its_own_author():
    rig = Rig("slack", policy=ONLY_ADA)
    root = rig.sim.say("bob", "invoice 88 is unpaid", forward_from="eve")
    prompt = (await rig.say("ada", "@bot is it?", thread=root)).context.prompt
    assert "Eve (U0EVE): [Shared] invoice 88 is unpaid" in prompt


@pytest.mark.parametrize("pages_allowed", [1, 9])
async def test_a_thread_that_comes_only_in_part_says_so(pages_allowed):
    rig = Rig("slack")
    rig.sim.page_size = 8
    for number in range(45):
        rig.sim.say("bob", f"reply {number}", thread="launch")
    rig.sim.fail("rate_limit", after=pages_allowed, sends=False, retry_after=60)
    result = await rig.say("ada", "@bot sum up", thread="launch")
    assert "reply 7" in result.context.prompt and "reply 44" not in result.context.prompt
    assert "could not be read: earlier messages" in result.context.prompt and result.warnings


async def test_an_edit_corrects_pending_history():
    rig = Rig("slack")
    await rig.edit(await rig.say("bob", "it goes to staging"), "it goes to production")
    history = (await rig.say("ada", "@bot where?")).context.history
    assert [entry.body for entry in history] == ["it goes to production"]


@pytest.mark.parametrize("type", ["message", "app_mention"])
@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("type `<@U0BOT> help`", None),
        ("log:\n```<@U0BOT> deploy```", None),
        ("`<@U0BOT>`", [rich(line(BOT | {"style": {"code": True}}))]),
        ("", [rich(line(BOT | {"style": {"code": True}}))]),
        ("", [rich(line(BOT, " deploy", type="rich_text_preformatted"))]),
    ],
)
async def test_a_mention_inside_code_is_no_mention(type, text, blocks):
    result = await open_rig().feed(message(text, type=type, blocks=blocks))
    assert result.admission.reason == "missing_mention"
    assert "@U0BOT" in result.facts.message.text


@pytest.mark.parametrize(
    ("text", "is_answered"),
    [
        ("<@U0BOB> can you look?", False),
        ("<!subteam^S1|@ops> can you look?", False),
        ("<@U0BOB> and <@U0BOT>, look", True),
        ("why does `<@U0BOB>` fail?", True),
    ],
)
async def test_in_the_bots_thread_a_message_for_somebody_else_is_not_answered(text, is_answered):
    result = await open_rig().feed(message(text, thread_ts="1.0", parent_user_id="U0BOT"))
    assert result.admission.runs_agent is is_answered


async def test_a_person_who_posts_through_an_app_is_that_person():
    rig = Rig("slack", policy=ONLY_ADA)
    rig.sim.through_app.add("ada")
    for _ in range(2):
        sender = (await rig.say("ada", "@bot hi")).context.sender
        assert (sender.id, sender.name, sender.is_bot) == ("U0ADA", "Ada", False)
    assert methods(rig).count("users.info") == 1


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"app_id": "A0OURS", "bot_profile": {"name": "Relay"}}, "mentioned"),
        ({"bot_profile": {"name": "Relay", "user_id": "U0BOT"}}, "mentioned"),
        ({"app_id": "A0THEIRS"}, "bot"),
        ({"app_id": "A0OURS", "bot_profile": {"user_id": "U0ADA"}}, "bot"),
        ({"app_id": "A0OURS", "subtype": "bot_message"}, "bot"),
    ],
)
async def test_without_users_info_only_the_event_can_show_a_person_behind_an_app(fields, reason):
    rig = open_rig()
    intercept(rig, "users.info", TimeoutError())
    result = await rig.feed(message(bot_id="B1", **fields) | {"api_app_id": "A0OURS"})
    assert (result.admission.reason, result.facts.sender.name) == (reason, None)


async def test_a_bot_that_has_a_user_id_stays_a_bot():
    raw = message(user="U0HAL", bot_id="B1", app_id="A1") | {"api_app_id": "A1"}
    assert (await open_rig().feed(raw)).admission.reason == "bot"


async def test_a_comment_on_a_file_in_an_old_export_is_its_authors_message():
    old = {"subtype": "file_comment", "user": None, "comment": {"user": "U0BOB"}, "file": PLAN}
    context = (await in_dm("commented: too dark", **old)).context
    assert context.sender.id == "U0BOB" and 'too dark <media:image> "plan.png"' in context.prompt


async def test_a_shared_channel_is_in_our_workspace_and_its_files_are_looked_up():
    routing = Routing(bindings=[{"agent": "ops", "channel": "slack", "space": "T0DRIZZLE"}])
    rig = Rig("slack", routing=routing, adapter=with_options(download=download))
    rig.sim.connected.add("general")
    await rig.say("bob", "before", attach="sky.png")
    context = (await rig.say("ada", "@bot see", attach="plan.pdf")).context
    assert context.route.agent_id == "ops"
    assert [(each.name, each.path) for each in context.media] == [("plan.pdf", __file__)]
    assert context.history[0].media[0].path


@pytest.mark.parametrize(
    "file",
    [
        {"id": "F404", "mode": "file_access", "file_access": "check_file_info"},
        {"id": "F1", "mode": "tombstone"},
        {"id": "F1", "mode": "hidden_by_limit"},
        {"id": "F1", "file_access": "access_denied"},
        PLAN | {"mode": "external"},
    ],
)
async def test_a_file_that_cannot_be_had_leaves_a_mark_and_a_warning(file):
    result = await in_dm(files=[file, PLAN])
    assert [each.path for each in result.context.media] == [None, __file__]
    assert "(could not be fetched)" in result.context.prompt and len(result.warnings) == 1


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ({"mode": "external", "title": "Plan", "external_url": URL}, f"Plan ({URL})"),
        ({"mode": "email", "title": "Bill", "plain_text": "Pay <now>"}, "[Bill] Pay <now>"),
        ({"name": "clip", "transcription": {"preview": {"content": "Hello"}}}, "[clip] Hello"),
    ],
)
async def test_the_link_or_words_that_come_with_a_file_are_read(file, read):
    assert (await in_dm("", files=[PLAN | file])).context.text == read


@pytest.mark.parametrize("thread", [None, "launch"])
async def test_a_file_is_not_lost_when_the_twin_that_lacks_it_comes_first(thread):
    rig = Rig("slack", adapter=with_options(download=download))
    rig.sim.mentions_lack_files = True
    whole, bare = rig.sim.say("ada", "@bot see", attach="plan.png", thread=thread).events
    assert "files" not in bare["event"]
    media = (await rig.feed(bare, whole)).context.media
    assert [(each.name, each.path) for each in media] == [("plan.png", __file__)]


async def test_a_command_is_typed_after_a_mention_or_a_space_unless_the_app_has_it():
    rig = Rig("slack", policy=ONLY_ADA)
    chat = await rig.say("ada", "/reset", room="dm")
    assert (chat.event.raw_text, chat.context.command) == (" /reset", "/reset")
    rig.sim.commands.add("/reset")
    slash = await rig.say("ada", "/reset", room="dm")
    assert (slash.event_class.kind, slash.session_key) == ("command", chat.session_key)
    asked = await rig.say("ada", "@bot hi")
    in_thread = await rig.say("ada", "@bot /reset", thread=asked)
    assert (in_thread.context.command, in_thread.session_key) == ("/reset", asked.session_key)


SHOWS_PLAN = {"type": "image", "alt_text": "plan", "slack_file": {"url": PLAN["url_private"]}}
AS_ATTACHED = {"filename": "plan.png", "url": PLAN["url_private"]}


@pytest.mark.parametrize(
    "fields",
    [
        {"blocks": [SHOWS_PLAN]},
        {"blocks": [{"type": "file", "file_id": "F1", "file": PLAN}]},
        {"blocks": [{"type": "image", "slack_file": {"id": "F1"}}], "files": [PLAN]},
        {"attachments": [{"blocks": [section("Q3") | {"accessory": SHOWS_PLAN}]}]},
        {"attachments": [{"from_url": URL, "files": [PLAN]}]},
        {"attachments": [{"id": 1, "is_file_attachment": True} | AS_ATTACHED]},
    ],
)
async def test_a_file_in_a_block_or_a_card_is_fetched_once(fields):
    result = await in_dm(**fields)
    assert [(each.url, each.path) for each in result.context.media] == [
        (PLAN["url_private"], __file__)
    ]
    assert not result.warnings


async def test_an_emails_attachment_is_named():
    email = {"id": "F2", "name": "Re: plan", "url_private": URL, "attachments": [AS_ATTACHED]}
    assert '"plan.png"' in (await in_dm(files=[email])).context.prompt


@pytest.mark.parametrize(
    ("card", "read"),
    [
        ({"pretext": "Down", "text": "Down", "blocks": [section("Down")]}, "Down"),
        ({"fields": [{"title": "Errors", "value": 0}]}, "Errors: 0"),
        ({"title": "Demo", "video_url": URL}, f"Demo\n{URL}"),
        ({"from_url": URL, "list_record": {"record": {"fields": [{"text": "Door"}]}}}, "Door"),
    ],
)
async def test_a_card_says_everything_once(card, read):
    assert (await in_dm("", attachments=[card])).context.text == read


@pytest.mark.parametrize("flags", [{}, {"is_thread_root_unfurl": True}])
async def test_a_share_is_known_without_the_usual_flag_and_keeps_its_buttons(flags):
    shared = share(is_share=None, text="Down", actions=[{"text": "Logs", "url": URL}]) | flags
    body = (await in_dm(attachments=[shared])).context.supplemental.forwarded.body
    assert body.splitlines() == [f"Logs ({URL})", "Down"]


@pytest.mark.parametrize(
    "fields",
    [
        {"attachments": [{"text": "Join", "blocks": [{"type": "call"}]}]},
        {
            "attachments": [
                share(text="Join", message_blocks=[{"message": {"blocks": [{"type": "call"}]}}])
            ]
        },
        {"blocks": [{"type": "actions", "elements": [{"type": "datepicker"}]}]},
    ],
)
async def test_what_gives_no_words_leaves_a_mark_wherever_it_is(fields):
    result = await in_dm("", **fields)
    assert "<could not be read" in result.context.prompt
    assert len(result.warnings) == 1


async def test_the_preview_of_a_link_names_nobody():
    def pasted(user, **more):
        preview = {"is_app_unfurl": True, "text": f"Assigned to <@{user}>"}
        return open_rig().feed(message(f"<{URL}>", attachments=[preview], **more))

    assert (await pasted("U0BOT")).admission.reason == "missing_mention"
    assert (await pasted("U0BOB", thread_ts="1.0", parent_user_id="U0BOT")).admission.runs_agent


async def test_a_notice_that_is_asked_about_in_its_thread_is_quoted():
    rig = open_rig(policy=ONLY_ADA)
    notice = {"ts": "1.0", "subtype": "channel_topic", "user": "U0OTTO", "text": "topic: freeze"}
    intercept(rig, "conversations.replies", {"ok": True, "messages": [notice]})
    assert "topic: freeze" in (await rig.feed(message(thread_ts="1.0"))).context.prompt


async def test_a_bot_whose_post_has_no_bot_id_stays_a_bot():
    rig = open_rig(adapter=with_options(look_up_names=True))
    intercept(rig, "users.info", {"ok": True, "user": {"name": "zap", "is_bot": True}})
    assert (await rig.feed(message(user="U0ZAP", files=[PLAN]))).admission.reason == "bot"
