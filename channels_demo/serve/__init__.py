"""Running adapters against real platforms, from a notebook or as a service."""

from channels_demo.serve.bot import Bot
from channels_demo.serve.config import Config
from channels_demo.serve.incidents import Incident, find_incidents
from channels_demo.serve.notices import Notices
from channels_demo.serve.simulated import SimulatedTransport
from channels_demo.serve.starting import start_bot

__all__ = [
    "Bot",
    "Config",
    "Incident",
    "Notices",
    "SimulatedTransport",
    "find_incidents",
    "start_bot",
]
