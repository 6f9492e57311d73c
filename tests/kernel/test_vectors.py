"""The pure rules give OpenClaw's answers."""

import json

from pydantic.alias_generators import to_snake

from kernel import (
    Authorizer,
    Conversation,
    Routing,
    Sender,
    decide_command,
    decide_mention,
    describe_media,
    to_media,
)
from kernel.context import is_visible
from tests.kernel.support import facts


def cases(shared, name, count):
    lines = (shared / "vectors" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(lines) == count
    return [(case["input"], case["output"]) for case in map(json.loads, lines)]


def snake(names):
    return {to_snake(key).replace("_mention_kinds", "_kinds"): v for key, v in names.items()}


def test_mention_decisions_match(shared):
    for given, expected in cases(shared, "mention_decision", 536):
        decision = decide_mention(**snake(given))
        assert expected == {
            "implicitMention": bool(decision.implicit_kinds),
            "matchedImplicitMentionKinds": list(decision.implicit_kinds),
            "effectiveWasMentioned": decision.effective_was_mentioned,
            "shouldBypassMention": decision.should_bypass_mention,
            "shouldSkip": decision.should_skip,
        }, given


def test_command_decisions_match(shared):
    for given, expected in cases(shared, "command_gate", 60):
        authorizers = [Authorizer(**each) for each in given["authorizers"]]
        found = decide_command(**snake(given) | {"authorizers": authorizers})
        assert expected == {
            "commandAuthorized": found.authorized,
            "shouldBlock": found.should_block,
        }, given


def test_visibility_matches(shared):
    for given, expected in cases(shared, "supplemental_visibility", 24):
        assert is_visible(**snake(given)) == expected["include"], given


def test_media_placeholders_match(shared):
    for given, expected in cases(shared, "media_placeholder", 80):
        assert describe_media(to_media(map(snake, given))) == expected, given


def test_routes_match(shared):
    for given, expected in cases(shared, "agent_route", 400):
        message = given["message"]
        where = Conversation(
            kind=message["kind"],
            id=message["conversation"],
            parent_id=message.get("parent"),
            space_id=message.get("space"),
        )
        sender = Sender(id="ada", roles=message.get("roles", ()))
        origin = {"channel": message["channel"], "account": message["account"]}
        routing = Routing(bindings=given["bindings"])
        route = routing.route(facts(conversation=where, sender=sender, **origin))
        assert expected == {"agent": route.agent_id, "matched_by": route.matched_by}, given
