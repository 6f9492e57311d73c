"""Rigs for the tests that hold on every platform."""

from functools import partial

from channels_demo.agents import echo
from channels_demo.platforms import PLATFORMS, adapter_class
from channels_demo.rig import Rig

RICH = [name for name in PLATFORMS if name != "irc"]  # With threads, edits and files.


def rig_on(platform, agent=echo, raises=True, **options):
    return Rig(
        platform, adapter=partial(adapter_class(platform), **options), agent=agent, raises=raises
    )


def sends(rig):
    return [call for call in rig.sim.calls if rig.sim.is_send(call.method)]


def slots(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from slots(node[key])
