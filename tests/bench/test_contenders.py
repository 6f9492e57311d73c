"""The benchmark is fair only if every contender does the work. Nothing here is timed."""

import pytest

from tests.bench.contenders import PEERS, channel_kit
from tests.bench.workload import MIXES, Wire, payloads, talk


@pytest.mark.parametrize("platform", PEERS)
@pytest.mark.parametrize("ours", [True, False], ids=["ours", "peer"])
async def test_every_mention_and_dm_is_answered_without_errors(platform, ours, caplog):
    shares, template = MIXES["mixed"]
    said, wire = list(talk(100, shares)), Wire(platform)
    handle = await (channel_kit if ours else PEERS[platform])(platform, wire, template)
    for payload in payloads(platform, said):
        await handle(payload)
    assert wire.replies == sum(each.kind != "chatter" for each in said) > 0
    assert not caplog.records
