import subprocess
import sys
import tomllib
from itertools import product

import pytest

from channels_demo.lab import Lab, explain
from channels_demo.why import allow, unlist
from channels_demo.why.case import Case
from channels_demo.why.changes import Reach
from channels_demo.why.explanation import READS
from kernel import GATES, Access, GroupAccess, Inbound, Policy
from tests.lab.helpers import BrokenAdapter, TinyAdapter, TinySimulator, run_cell

POLICIES = [
    Policy(),
    Policy(dm="open", groups="open"),
    Policy(dm="disabled", groups="disabled"),
    Policy(dm="allowlist", allow_from=["slack:U0ADA"], allow_bots=True, command_allow_from=[]),
    Policy(groups="open", conversations={"slack:C0GENERAL": {"require_mention": False}}),
]
MESSAGES = list(product(["ada", "hal"], ["hi", "@bot hi", "/reset"], ["dm", "general"]))


@pytest.mark.parametrize("policy", POLICIES, ids=range(len(POLICIES)))
async def test_pasting_a_suggestion_gives_the_admission_that_it_promises(policy):
    for who, text, room in MESSAGES:
        result = await Lab(policy=policy).say(who, text, room=room)
        suggestions = (await explain(result)).suggestions
        assert suggestions, result
        assert [s.reach for s in suggestions] == sorted(s.reach for s in suggestions)
        for each in suggestions:
            assert each.admission.runs_agent != result.admission.runs_agent
            lab = Lab(policy=policy)
            await lab.say(who, text, room=room)
            await run_cell(each.code, lab=lab)
            assert lab.policy == each.policy
            if each.policy_is_enough or "# Say: " in each.code:
                again = await lab.say(who, each.code.partition("# Say: ")[2] or text, room=room)
                assert again.admission == each.admission, each


async def test_one_sender_comes_before_everyone():
    why = await explain(await Lab(policy=Policy()).say("eve", "@bot hi"))
    assert [each.words for each in why.suggestions] == [
        "Allow Eve here",
        "Allow Eve in every group",
        "Open this room to anyone",
        "Open every group to anyone",
    ]
    assert "group_gate" in why.decided
    assert why.read["sender.id"] == '"U0EVE"'


async def test_a_policy_that_names_platforms_gets_suggestions_that_do():
    lab = Lab(policy=Policy(allow_from=["slack:U0ADA"]))
    here = (await explain(await lab.say("eve", "@bot hi"))).suggestions[0].policy.conversations
    assert list(here["slack:C0GENERAL"].group_allow_from) == ["slack:U0ADA", "slack:U0EVE"]


async def test_the_grid_can_try_a_room_that_has_an_override():
    lab = Lab(policy=Policy(conversations={Lab().ids("random")[0]: {"groups": "open"}}))
    grids = [await lab.grid(["eve"], room) for room in ("general", "random")]
    assert [grid["group", "eve", "@bot"].admission.kind for grid in grids] == ["drop", "dispatch"]


async def test_two_objections_need_two_changes():
    why = await explain(await Lab(policy=Policy()).say("eve", "hi"))
    assert why.suggestions[0].words == "Allow Eve here, and mention the bot"


async def test_the_pairing_suggestion_approves_the_sender():
    lab = Lab(policy=Policy())
    await lab.say("bob", "hi", room="dm")
    why = await explain(await lab.say("eve", "hi", room="dm"))
    await run_cell(why.suggestions[0].code, lab=lab)
    assert (await lab.say("eve", "hi", room="dm")).admission.kind == "dispatch"
    assert (await lab.say("bob", "hi", room="dm")).admission.kind == "drop"


async def test_explaining_sends_nothing_and_calls_no_agent():
    turns = []
    lab = Lab(agent=lambda context: turns.append(context) or "ok")
    results = [await lab.say("ada", "@bot hi"), await lab.say("bob", "hi")]
    calls = len(lab.sim.calls)
    for result in results:
        assert (await explain(result)).suggestions
    assert (len(turns), len(lab.sim.calls)) == (1, calls)
    assert len((await lab.say("ada", "@bot and?")).context.history) == 1


async def test_a_case_has_the_state_as_it_was_then():
    policy = Policy(groups="open", allow_bots=True, bot_loop_events=1)
    lab = Lab(policy=policy)
    await lab.say("bob", "before", thread="launch")
    await lab.say("ada", "@bot hi", thread="launch")
    await lab.say("bob", "after", thread="launch")
    await lab.say("hal", "@bot one")
    await lab.say("hal", "@bot two")
    await lab.say("eve", "hi", room="dm")
    await lab.inbound.pairing.approve((await lab.inbound.pairing.pending())[0].code)
    await lab.say("eve", "hi", room="dm")
    lab.policy = Policy()
    reasons = {result.admission.reason for result in lab.results}
    assert {"bot_thread_participant", "bot_loop", "direct_message"} <= reasons
    for result in lab.results:
        again = Case(result.resolved, result.policy, result.prior)
        assert again.admission == result.admission


async def test_a_result_from_a_plain_inbound_is_explained():
    sim, inbound = TinySimulator(), Inbound(lambda _: "hello")
    result = await inbound.run(TinyAdapter(sim), sim.say("ada", "@bot hi").events[0])
    await run_cell((await explain(result, on="inbound")).suggestions[0].code, inbound=inbound)
    again = await inbound.run(TinyAdapter(sim), sim.say("ada", "@bot hi").events[0])
    assert again.replies == ["hello"]


async def test_nothing_is_suggested_that_the_gates_do_not_prove():
    class OwnRules(TinyAdapter):
        def resolve(self, event):
            access = Access(group=GroupAccess(sender_allowed=False))
            return super().resolve(event).replace(access=access)

    why = await explain(await Lab(TinySimulator, adapter=OwnRules).say("ada", "@bot hi"))
    assert why.suggestions == []
    assert "No change to the policy" in why.note


async def test_an_end_before_the_gates_says_what_decided():
    lab = Lab()
    first = await lab.say("ada", "hi")
    assert "Only a new id" in repr(await explain(await lab.redeliver(first)))
    assert 'kind = "reaction"' in repr(await explain(await lab.react("bob", first)))
    assert "Decided at ingest" in repr(await explain(await lab.feed(b"{")))
    broken = Lab(TinySimulator, adapter=BrokenAdapter, raises=False)
    assert "resolve stage failed" in repr(await explain(await broken.say("ada", "hi")))


async def test_what_is_said_of_an_early_end_holds():
    lab = Lab()
    first = await lab.say("ada", "@bot hi")
    for early in (await lab.redeliver(first), await lab.edit(first, "@bot hi")):
        assert "words in a new message would go on to the gates" in (await explain(early)).note
        assert "authorize" not in early.trace.stages
        assert "authorize" in (await lab.say("ada", "@bot hi")).trace.stages
    assert "can_start_agent_turn=True" in (await explain(await lab.join("eve"))).note
    assert "have ingest accept it" in (await explain(await lab.feed(b"{"))).note


def test_every_gate_says_what_it_reads():
    assert {gate.__name__ for gate in GATES} <= set(READS)


async def test_suggestions_that_were_made_at_the_same_time_add_up():
    lab = Lab(policy=Policy(allow_from=["U0ADA"]))
    whys = [await explain(await lab.say(who, "@bot hi")) for who in ("eve", "bob")]
    lab.policy = unlist(lab.policy, "U0ADA")
    for why in whys:
        await run_cell(why.suggestions[0].code, lab=lab)
    kinds = [(await lab.say(who, "@bot hi")).admission.kind for who in ("ada", "eve", "bob")]
    assert kinds == ["drop", "dispatch", "dispatch"]


async def test_suggestions_change_todays_policy_and_say_when_none_is_needed():
    refused = await Lab(policy=Policy(allow_from=["U0ADA"])).say("eve", "@bot hi")
    today = Policy(conversations={"C0RANDOM": {"groups": "open"}})
    first = (await explain(refused, policy=today)).suggestions[0]
    assert "U0ADA" not in repr(first.policy) and "C0RANDOM" in first.policy.conversations
    assert tomllib.loads(first.toml)["policy"] == {
        "command_allow_from": [],
        "conversations": {"C0GENERAL": {"group_allow_from": ["U0EVE"]}},
    }
    why = await explain(refused, policy=first.policy)
    assert (why.suggestions, why.is_outdated) == ([], True)
    assert "now it is let in" in why.note


@pytest.mark.parametrize(
    "policy",
    [
        *POLICIES,
        Policy(allow_from=["U0ADA"], groups="open"),
        Policy(allow_from=["U0ADA"], conversations={"C0RANDOM": {"group_allow_from": ["U0BOB"]}}),
    ],
)
async def test_a_suggestion_reaches_no_further_than_its_label(policy):
    probes = product(["ada", "bob", "eve"], ["@bot hi", "/status"], ["dm", "general", "random"])
    results = {
        (who, text, room): await Lab(policy=policy).say(who, text, room=room)
        for who, text, room in probes
    }
    for (who, _, room), result in results.items():
        for each in (await explain(result)).suggestions:
            for (other, text, place), probe in results.items():
                now = Case(probe.resolved, each.policy, probe.prior).admission
                if now.runs_agent == probe.admission.runs_agent:
                    continue
                assert other == who or each.reach > Reach.SENDER, each
                assert place == room or each.scope not in ("one sender, here", "this room")
                if now.reason == "command" and each.reach <= Reach.SENDER:
                    could = Case(probe.resolved, policy, probe.prior).access.commands.authorized
                    assert could or "command" in each.words, (each, text)


def test_allowing_somebody_in_a_room_that_is_open_by_now_leaves_it_open():
    assert allow(Policy(groups="open"), "U0EVE", room="C0GENERAL") == Policy(groups="open")


def test_a_server_can_explain_without_the_notebook_libraries():
    script = "import sys, channels_demo.why; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"IPython", "pandas", "ipywidgets", "graphviz", "hypothesis"} & set(loaded)
