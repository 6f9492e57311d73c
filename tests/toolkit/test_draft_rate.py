from collections import Counter
from types import SimpleNamespace

import pytest

from channels_demo.toolkit.draft_rate import DraftRate


def info(draft, chat, now, preview_id="1"):
    clock = SimpleNamespace(now=lambda: now)
    return SimpleNamespace(
        key=draft, reply=SimpleNamespace(target=chat), clock=clock, preview_id=preview_id
    )


def edits_in_a_minute(rate, chats):
    """Each draft asks every two seconds, always in the same order."""
    edits = Counter()
    for now in range(0, 60, 2):
        for draft, chat in enumerate(chats):
            if rate.allows(asking := info(draft, chat, now + draft / 100)):
                rate.count(asking)
                edits[draft] += 1
    return [edits[draft] for draft in range(len(chats))]


@pytest.mark.parametrize(
    ("rate", "chats"), [(DraftRate(per_chat=2), "aaaaa"), (DraftRate(per_account=2), "abcde")]
)
def test_drafts_take_turns_within_one_rate(rate, chats):
    edits = edits_in_a_minute(rate, chats)
    assert 25 <= sum(edits) <= 31 and min(edits) >= 4


def test_one_chat_does_not_slow_another():
    assert edits_in_a_minute(DraftRate(per_chat=2), "ab") == [30, 30]


def test_a_reply_of_many_parts_holds_back_the_drafts_after_it():
    rate = DraftRate(per_chat=2)
    rate.count(info("reply", "a", 0, preview_id=None), calls=5)
    assert [rate.allows(info("draft", "a", now)) for now in (7, 8)] == [False, True]


def test_a_draft_that_stopped_asking_loses_its_place():
    rate = DraftRate(per_chat=2)
    rate.count(info("reply", "a", 0), calls=2)
    assert not any(rate.allows(info(draft, "a", 0)) for draft in "wxyz")
    assert rate.allows(info("z", "a", 5))
