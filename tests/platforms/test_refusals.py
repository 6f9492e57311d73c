"""A refusal says whether the same message could be accepted later."""

import pytest

from channels_demo.platforms import PLATFORMS
from channels_demo.toolkit.api import unseen
from kernel import Media, NotDispatchedError, Payload, RefusedError
from tests.platforms.helpers import RICH, rig_on


async def verdict(rig):
    [settled] = (await rig.say("ada", "hi", room="dm")).deliveries
    if settled.outcome != "not_sent":
        return settled.outcome
    return "for good" if isinstance(settled.error, RefusedError) else "for now"


@pytest.mark.parametrize(
    ("how", "expected"),
    [("refused", "for good"), ("unauthorized", "for now"), ("unreachable", "for now")],
)
@pytest.mark.parametrize("platform", PLATFORMS)
async def test_only_a_refusal_of_the_message_itself_is_for_good(platform, how, expected):
    rig = rig_on(platform, raises=False)
    rig.sim.fail(how)
    assert await verdict(rig) == expected
    assert await verdict(rig) == "sent"


def telegram(code, description):
    return {"ok": False, "error_code": code, "description": description}


@pytest.mark.parametrize(
    ("platform", "response", "expected"),
    [
        ("slack", {"error": "is_archived"}, "for good"),
        ("slack", {"error": "channel_not_found"}, "for good"),
        ("slack", {"error": "missing_scope"}, "for good"),
        ("slack", {"error": "token_revoked"}, "for now"),
        ("slack", {"error": "team_added_to_org"}, "for now"),
        ("slack", {"error": "fatal_error"}, "unknown"),
        ("telegram", telegram(403, "Forbidden: bot was blocked by the user"), "for good"),
        ("telegram", telegram(400, "Bad Request: chat not found"), "for good"),
        ("telegram", telegram(413, "Request Entity Too Large"), "for good"),
        ("telegram", telegram(404, "Not Found"), "for now"),
        ("telegram", telegram(403, "not a Bot API answer"), "for now"),
        ("telegram", telegram(502, "Bad Gateway"), "unknown"),
        ("matrix", {"errcode": "M_TOO_LARGE"}, "for good"),
        ("matrix", {"errcode": "M_UNKNOWN", "status": 400}, "for good"),
        ("matrix", {"errcode": "M_RESOURCE_LIMIT_EXCEEDED"}, "for now"),
        ("matrix", {"errcode": "M_UNKNOWN", "status": 500}, "unknown"),
        ("feishu", {"code": 230002}, "for good"),
        ("feishu", {"code": 99991672}, "for good"),
        ("feishu", {"code": 99992402}, "for good"),
        ("feishu", {"code": 99991661}, "for now"),
        ("feishu", {"code": 230049}, "unknown"),
        ("irc", {"command": "401"}, "for good"),
        ("irc", {"command": "FAIL", "params": ["PRIVMSG", "INVALID_UTF8", "no"]}, "for good"),
        ("irc", {"command": "FAIL", "params": ["PRIVMSG", "INTERNAL_ERROR", "no"]}, "for now"),
        ("irc", {"command": "ERROR"}, "unknown"),
    ],
)
async def test_each_native_error_has_its_kind(platform, response, expected):
    rig = rig_on(platform, raises=False)
    rig.sim.answer = lambda method, body: response
    assert await verdict(rig) == expected


@pytest.mark.parametrize("name", ["gone.pdf", "", "nul\0.pdf", None])
@pytest.mark.parametrize("platform", PLATFORMS)
async def test_media_that_is_no_readable_file_is_refused_for_good(platform, name, tmp_path):
    media = Media(path=None if name is None else str(tmp_path / name))
    rig = rig_on(platform, lambda context: Payload(media=[media]), raises=False)
    assert await verdict(rig) == "for good"


@pytest.mark.parametrize("platform", [name for name in RICH if name != "matrix"])
async def test_a_file_that_the_platform_will_not_take_is_refused_for_good(platform, tmp_path):
    empty = tmp_path / "empty.pdf"
    empty.touch()
    rig = rig_on(platform, lambda context: Payload(media=[Media(path=str(empty))]), raises=False)
    assert await verdict(rig) == "for good"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (RefusedError, RefusedError),
        (NotDispatchedError, NotDispatchedError),
        (TimeoutError, NotDispatchedError),
    ],
)
def test_a_call_that_shows_nothing_keeps_the_kind_of_its_refusal(error, kind):
    with pytest.raises(NotDispatchedError) as raised, unseen("the upload"):
        raise error
    assert raised.type is kind
