import re

import pytest

from channels_demo.toolkit.mentions import mask_code, split_mentions

BOT = re.compile("@bot")


@pytest.mark.parametrize(
    "text",
    [
        "type `@bot /reset` there",
        "log:```\n12:00 @bot failed\n```",
        "``a ` @bot``",
        "run`@bot`now",
        "请输入`@bot`试试",
    ],
)
def test_a_name_inside_code_is_no_mention(text):
    assert split_mentions(BOT, text) == [text]
    assert len(mask_code(text)) == len(text)


@pytest.mark.parametrize(
    "text",
    [
        "`a` @bot `b`",
        "see`f()` @bot `b`",
        "```a``` @bot ```b```",
        "it`s @bot, isn`t it",
        "` @bot\n`",
        "``` @bot",
    ],
)
def test_a_name_beside_code_or_a_stray_backtick_is_one(text):
    assert split_mentions(BOT, text) == list(text.partition("@bot"))
