"""Small native payloads that owe nothing to the simulator, and helpers to run them."""

from functools import partial

from channels_demo.rig import Rig
from channels_demo.slack import SlackAdapter, SlackSimulator

TS = "1700000000.000100"
SLASH = {
    "command": "/ask",
    "text": "rain &amp; wind?",
    "user_id": "U0ADA",
    "channel_id": "C0GENERAL",
    "trigger_id": "1.2.3",
    "response_url": "https://hooks.example/secret",
}


def wrap(event):
    return {"type": "event_callback", "team_id": "T1", "event_id": "Ev1", "event": event}


def message(text="<@U0BOT> hi", **fields):
    base = {"type": "message", "channel": "C0GENERAL", "user": "U0ADA", "ts": TS, "text": text}
    return wrap({key: value for key, value in (base | fields).items() if value is not None})


def open_rig(bot_id="U0BOT", **options):
    """A rig whose simulator takes any channel or thread to exist."""

    class Anywhere(SlackSimulator):
        def __init__(self, clock):
            super().__init__(clock=clock, bot_id=bot_id, accept_any=True)

    return Rig(Anywhere, **options)


def with_options(**options):
    return partial(SlackAdapter, **options)


def outcome(result):
    return result.admission.kind, result.admission.reason


def methods(rig):
    return [call.method for call in rig.sim.calls]


def intercept(rig, method, response):
    """Give a response of our own, or raise it, when a method is called."""
    answer = rig.sim.answer

    def replaced(called, body):
        if called != method:
            return answer(called, body)
        if isinstance(response, Exception):
            raise response
        return response

    rig.sim.answer = replaced
