"""Native events and stand-in APIs for the Matrix tests."""

from functools import partial
from itertools import count

from channels_demo.matrix import MatrixAdapter
from channels_demo.rig import Rig

BOT, ADA, BOB, EVE = (f"@{name}:example.org" for name in ("bot", "ada", "bob", "eve"))
ROOM, OTHER_ROOM = "!room1:example.org", "!room2:example.org"  # general and random
TO_BOT = {"m.mentions": {"user_ids": [BOT]}}
_ids = count()


def event(type, content, sender=ADA, ts=1000, **more):
    ids = {"event_id": f"$test{next(_ids)}", "room_id": ROOM, "sender": sender}
    return {"type": type, "content": content, "origin_server_ts": ts} | ids | more


def message(body, content=(), **more):
    return event("m.room.message", {"msgtype": "m.text", "body": body} | dict(content), **more)


def member(user, membership, *, was=None, content=(), **more):
    unsigned = {"prev_content": {"membership": was}} if was else {}
    more = {"sender": user, "state_key": user, "unsigned": unsigned} | more
    return event("m.room.member", {"membership": membership} | dict(content), **more)


def replying(id):
    return {"m.relates_to": {"m.in_reply_to": {"event_id": id}}}


def html(text):
    return {"format": "org.matrix.custom.html", "formatted_body": text}


def pill(user, label):
    return f'<a href="https://matrix.to/#/{user}">{label}</a>'


def rig_with(agent=None, **options):
    """A rig whose adapter has these options."""
    more = {"agent": agent} if agent else {}
    return Rig("matrix", adapter=partial(MatrixAdapter, **options), **more)


def sends(rig):
    return [call for call in rig.sim.calls if "/send/" in call.method]


def outcome(result):
    return result.admission.kind, result.admission.reason


def answer_with(rig, part, response):
    """Calls whose method holds `part` get this response, or raise it."""
    answer = rig.sim.answer

    def instead(method, body):
        if part not in method:
            return answer(method, body)
        if isinstance(response, Exception):
            raise response
        return response

    rig.sim.answer = instead
