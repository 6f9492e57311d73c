"""Inputs for `check_adapter`, whose longest replies are sized by the simulator's `limit`."""

from channels_demo.slack import SlackSimulator


class Limit4000(SlackSimulator):
    limit = 4000


class Limit40000(SlackSimulator):
    limit = 40_000
