"""A failure's advice follows from what was seen, and one cause is shown once."""

import pytest

from channels_demo.checks import check_adapter
from channels_demo.slack import SlackAdapter
from kernel import ContractError
from tests.lab.helpers import TinyAdapter, TinySimulator


class Echoing(TinySimulator):
    features = frozenset({"echoes", "redelivery"})


class ForgetsAwait(TinyAdapter):
    async def deliver(self, payload, info):
        self.api.call("post", {"room": info.reply.to, "text": payload.text}).close()


class ReturnsADict(TinyAdapter):
    def resolve(self, event):
        return super().resolve(event).model_dump()


class MisspellsAKey(TinyAdapter):
    def ingest(self, raw):
        return super().ingest(raw).replace(raw_text=raw["txet"])


class Crashes(TinyAdapter):
    def resolve(self, event):
        return event.raw["sender"]["id"]


class ReturnsNothing(TinyAdapter):
    def ingest(self, raw):
        super().ingest(raw)


@pytest.mark.parametrize(
    ("adapter", "advice"),
    [
        (ForgetsAwait, "Put await in front of self.api.call"),
        (ReturnsADict, "resolve() returned a value of type dict; return Facts("),
        (MisspellsAKey, "ingest raised on a sound event"),
        (
            Crashes,
            """Mend resolve, which raised KeyError: 'sender' at `return event.raw["sender"]""",
        ),
        (ReturnsNothing, "ingest returned None for a message"),
    ],
)
async def test_a_slip_gets_its_own_advice_once(adapter, advice):
    report = await check_adapter(adapter, TinySimulator, only=["basics", "identity", "stress"])
    assert len(report.failed) > 3
    assert len(report.causes) == 1
    assert advice in report.causes[0].fix
    assert repr(report).count("Usual fix") == report._repr_html_().count("Usual&nbsp;fix") == 1


async def test_an_echo_loop_is_called_one():
    verdict = (await check_adapter(TinyAdapter, Echoing, only="basics"))["answers_a_direct_message"]
    assert "own post came back" in verdict.happened
    assert "is_self" in verdict.fix


async def test_a_response_in_place_of_an_id_is_named():
    class ReturnsTheResponse(SlackAdapter):
        async def send(self, piece, info, key):
            return {"ts": await super().send(piece, info, key)}

    [cause] = (await check_adapter(ReturnsTheResponse, only="the_whole_text_arrives")).causes
    assert cause.fix == "Return only the id in it."


async def test_a_misspelt_feature_is_refused():
    class Typo(TinySimulator):
        features = frozenset({"echos"})

    with pytest.raises(ContractError, match="did you mean 'echoes'"):
        await check_adapter(TinyAdapter, Typo)
