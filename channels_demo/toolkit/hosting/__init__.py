"""A simulator behind a real HTTP server on loopback, for an SDK or a whole bot to talk to."""

from channels_demo.toolkit.hosting.slack import SlackServer
from channels_demo.toolkit.hosting.telegram import TelegramServer

__all__ = ["SlackServer", "TelegramServer"]
