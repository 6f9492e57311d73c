"""Reasoning and NO_REPLY are never posted, however the text arrives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel import Payload
from kernel.extras.preview import FIRST_DRAFT
from kernel.extras.speech import Speech
from tests.kernel.support import Chat, event, make
from tests.kernel.test_streaming import PARAGRAPH, Screen, streaming

RAIN = "Light rain until noon, and then sun."
SILENT = [
    "NO_REPLY.",
    ".NO_REPLY",
    "**NO_REPLY**",
    "_NO_REPLY_",
    "`NO_REPLY`",
    '"NO_REPLY"',
    "[NO_REPLY]",
    "NO_REPLY!!",
    "no_reply",
    "NO\\_REPLY",
    "NO_REPLY。",
    "NO_REPLY！",
    "「NO_REPLY」",
    "<think>SECRET</think>NO_REPLY",
    "<think>SECRET",
]
CUT = {
    f"{RAIN} NO\\_REPLY": RAIN,
    f"[THINK]SECRET[/THINK]{RAIN}": RAIN,
    f"◁think▷SECRET◁/think▷{RAIN}": RAIN,
    f"<scratchpad>SECRET</scratchpad>{RAIN}": RAIN,
    f"<think>SECRET</thinking>{RAIN}": RAIN,
    f"{RAIN}NO_REPLY": RAIN,
    f"{RAIN}\n\n**NO_REPLY**.\n": RAIN,
    f"NO_REPLY\n{RAIN}": RAIN,
    f"{RAIN} Bye **NO_REPLY**": f"{RAIN} Bye",
    f"<think>SECRET `x\n```\n</think>\n\n{RAIN}": RAIN,
    f'<Thought id="1">SECRET</THOUGHT>{RAIN}<reasoning>SECRET</reasoning>': RAIN,
    f"{RAIN} <thinking>SECRET, cut off": RAIN,
    f"{RAIN} So <think>SECRET</think>stay in.": f"{RAIN} So stay in.",
    f"{RAIN} A ` tick. <think>SECRET</think>": f"{RAIN} A ` tick.",
    f"{RAIN} `code`<think>SECRET</think>": f"{RAIN} `code`",
    f"```\ncode\n```\n<think>SECRET</think>{RAIN}": f"```\ncode\n```\n{RAIN}",
}
KEPT = [
    "[Thinking] is a label, and [think](https://example.com) a link.",
    "Write `<think>a</think>` or ``a ` <thought>`` and then `NO_REPLY`.",
    "```xml\n<think>a</think>\nNO_REPLY\n```",
    "- item\n  ~~~\n  <think>\n  ~~~",
    "Like this:\n\n    <think>a</think>",
    "Models open with a <think> tag, or a <thought> tag, as a rule.",
    "To stay silent, answer NO_REPLY.",
    'The word is "NO_REPLY"',
    "They end it with </think> and go on.",
    "NO_REPLY is a word, and so is **NO_REPLY**, which is bold.",
    "Set NO_REPLY_ADDRESS or MAIL_NO_REPLY to NO_REPLY@example.org",
    "If a <b and <thinker> c < d, say NO",
]
CASES = [*((text, None) for text in SILENT), *CUT.items(), *((text, text) for text in KEPT)]


@pytest.mark.parametrize(("said", "shown"), CASES)
async def test_whole_or_split_at_any_point_people_see_only_the_answer(said, shown):
    splits = [iter([said[:at], said[at:]]) for at in range(len(said))]
    for reply in [said, Payload(text=said, kind="block"), iter(said), *splits]:
        screen = Screen(preview_interval=0, preview_minimum=FIRST_DRAFT)
        await make(lambda _, reply=reply: reply).run(screen, event("1"))
        assert [text for kind, text, _ in screen.calls if kind != "preview"] == [shown] * bool(
            shown
        )
        assert all(shown.startswith(text.rstrip()) for _, text, _ in screen.calls)


PIECES = [*"`<>/ \n*.aA", "``", "```", "<think>", "</think>", "NO_REPLY", "NO", "think", "    "]
PIECES += ["[", "[THINK]", "[/THINK]", "◁think▷", "NO\\_REPLY", "！"]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_how_a_text_is_split_makes_no_difference(text):
    whole, split = Speech(), Speech()
    whole.add(text)
    for character in text:
        split.add(character)
    assert whole.flush() == split.flush()


async def test_reasoning_stays_hidden_across_blocks_and_payloads():
    chat = Chat()
    long = f"{PARAGRAPH}\n\n" * 3
    items = ["<think>", long, Payload(text="Looking", kind="tool"), long]
    items += [Payload(text=text, kind="block") for text in ("more", "end</think>Rain.")]
    await streaming(*items).run(chat, event("1"))
    assert chat.sent == ["Looking", "Rain."]


@pytest.mark.parametrize("answer", ["Rain.", "NO_REPLY"])
async def test_reasoning_that_has_only_a_closing_tag_does_not_stay_on_screen(answer):
    deleted = []
    screen = Screen(preview_interval=9, delete=lambda id, _: deleted.append(id))
    await streaming(RAIN, "\n</think>\n", answer).run(screen, event("1"))
    last = [("final", "Rain.", "draft0")] if answer == "Rain." else []
    assert (screen.calls[1:], deleted) == (last, [] if last else ["draft0"])


async def test_a_first_draft_is_worth_a_notification():
    screen = Screen(preview_interval=0, preview_minimum=FIRST_DRAFT)
    await streaming("The", " radar", " shows rain.", " It", " will").run(screen, event("1"))
    assert screen.calls[0] == ("preview", "The radar shows rain.", None)
