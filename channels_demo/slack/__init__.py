"""Slack: the Events API and Socket Mode in, the Web API out."""

from channels_demo.slack.adapter import SlackAdapter
from channels_demo.slack.simulator import SlackSimulator

__all__ = ["SlackAdapter", "SlackSimulator"]
