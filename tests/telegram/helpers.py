"""Updates that the simulator's cast cannot send, and rigs with options."""

from functools import partial

from channels_demo.rig import Rig
from channels_demo.telegram import TelegramAdapter

GENERAL = {"id": -1001000000001, "type": "supergroup", "title": "general", "is_forum": True}
CHANNEL = {"id": -1009, "type": "channel", "title": "Drizzle news"}
ADA = {"id": 5001, "is_bot": False, "first_name": "Ada"}
EVE = {"id": 5003, "is_bot": False, "first_name": "Eve"}
BOT = {"id": 5000, "is_bot": True, "first_name": "bot"}
DM = {"id": 5001, "type": "private"}
CALL = {"text": "@bot hi", "entities": [{"type": "mention", "offset": 0, "length": 4}]}


def message(user=ADA, **fields):
    sender = {"from": user} if user else {}
    return {"message_id": 90, "date": 1, "chat": GENERAL, **sender, **fields}


def update(field="message", **fields):
    return {"update_id": 1, field: message(**fields)}


def entity(kind, offset, length, **more):
    return {"type": kind, "offset": offset, "length": length, **more}


def rig_with(agent=None, **options):
    rig = Rig("telegram", adapter=partial(TelegramAdapter, **options), raises=False)
    rig.sim.room("dm", rig.sim.person("ada"))
    rig.inbound.agent = agent or rig.inbound.agent
    return rig


def bodies(rig, method="sendMessage"):
    return [call.body for call in rig.sim.calls if call.method == method]
