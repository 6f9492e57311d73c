"""Telegram: an adapter for the Bot API, and a simulator to try it on."""

from channels_demo.telegram.adapter import TelegramAdapter
from channels_demo.telegram.simulator import TelegramSimulator

__all__ = ["TelegramAdapter", "TelegramSimulator"]
