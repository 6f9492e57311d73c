"""IRC: an adapter that reads one line at a time, and a simulated IRCv3 server."""

from channels_demo.irc.adapter import IrcAdapter
from channels_demo.irc.simulator import IrcSimulator

__all__ = ["IrcAdapter", "IrcSimulator"]
