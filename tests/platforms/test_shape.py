from importlib.resources import files

import pytest

from channels_demo.platforms import PLATFORMS, adapter_class
from channels_demo.toolkit.packaged import PackagedAdapter

MODULES = {"wire", "reading", "adapter", "outbound", "markup", "events", "simulator"}


def modules(platform):
    names = (each.name for each in files(f"channels_demo.{platform}").iterdir())
    return {name.removesuffix(".py") for name in names if name.endswith(".py")}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_platform_has_the_same_files(platform):
    assert modules(platform) - {"__init__", "live"} == MODULES


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_platform_sends_through_the_same_deliver(platform):
    assert adapter_class(platform).deliver is PackagedAdapter.deliver
