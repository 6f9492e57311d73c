import time

import pytest

from kernel import Clock, Pacer


def test_a_clock_that_is_set_back_revives_no_wait_and_one_set_forward_is_followed(monkeypatch):
    wall, steady = [10_000.0], [5.0]
    monkeypatch.setattr(time, "time", lambda: wall[0])
    monkeypatch.setattr(time, "monotonic", lambda: steady[0])
    clock, pacer = Clock(), Pacer()
    pacer.cool_down("general", 1, clock)
    wall[0], steady[0] = 10_002 - 3600, 7
    assert clock.now() == pytest.approx(10_002) and pacer.wait_left("general", clock) == 0
    wall[0] = 20_000
    assert clock.now() == pytest.approx(20_000)
