"""The bot as a device in encrypted rooms. matrix-nio does the cryptography, and stores the keys.

Each sender encrypts with a room key of its own (Megolm), and hands that key to every other device
in the room over a private channel (Olm). The bot trusts each device that the homeserver lists for
a member. It verifies none.
"""

import asyncio
import json
import logging
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import Any

from nio import Api, EncryptionError, KeysClaimResponse, KeysQueryResponse, OlmEvent
from nio.crypto import Olm, decrypt_attachment, encrypt_attachment
from nio.store import SqliteStore
from peewee import PeeweeException

from channels_demo.matrix.wire import (
    AUTOMATED,
    CLIENT,
    ENCRYPTED,
    KEY_TYPE,
    MEGOLM,
    EncryptedFile,
    missing_keys,
    room_path,
)
from channels_demo.toolkit.api import Call, Json
from channels_demo.toolkit.downloads import DownloadError
from kernel import RefusedError

log = logging.getLogger("channel_kit.matrix")
# nio logs whatever it cannot parse, and that may be a key.
logging.getLogger("nio").setLevel(logging.CRITICAL)

OLM = "m.olm.v1.curve25519-aes-sha2"
# The server threads messages by their relation. The flag keeps two bots that cannot read each
# other from trading notices.
IN_THE_CLEAR = ("m.relates_to", AUTOMATED)


class Device:
    """One login's keys, in `folder`. Each change is on disk before the server hears of it."""

    def __init__(self, ask: Call, folder: Path, user_id: str, device_id: str) -> None:
        self.ask = ask
        self.folder = folder
        self.user_id = user_id
        self.id = device_id
        self.olm = self._open(device_id)
        self._known_users: set[str] = set()  # Their lists of devices are up to date.
        self._querying = asyncio.Lock()
        self._sharing: dict[str, asyncio.Lock] = {}

    def close(self) -> None:
        self.olm.store.database.close()

    async def publish(self) -> bool:
        """Tell the server our public keys. False if it has another client's for this device."""
        found = await self.ask(f"POST {CLIENT}/keys/query", {"device_keys": {self.user_id: []}})
        listed = found.get("device_keys", {}).get(self.user_id, {}).get(self.id)
        keys = {f"{kind}:{self.id}": key for kind, key in self.olm.account.identity_keys.items()}
        if listed and listed["keys"] != keys:
            return False
        device = {"user_id": self.user_id, "device_id": self.id, "keys": keys}
        device["algorithms"] = [OLM, MEGOLM]
        if not listed:
            await self.ask(f"POST {CLIENT}/keys/upload", {"device_keys": _signed(device, self.olm)})
        try:
            await self._cross_sign(device, found.get("master_keys", {}).get(self.user_id))
        except Exception as error:  # An older server asks for the password.
            log.warning(
                "device %s (key %s) is not cross-signed, so strict clients will ignore it: %s",
                self.id,
                keys[f"ed25519:{self.id}"],
                error,
            )
        return True

    async def receive(self, sync: Json) -> None:
        """Take a sync's room keys. The server deletes them when the next sync is asked for."""
        lists = sync.get("device_lists", {})
        self._known_users -= {*lists.get("changed", ()), *lists.get("left", ())}
        if events := sync.get("to_device", {}).get("events"):
            with suppress(Exception):  # Only the repair of a broken channel needs this.
                await self._learn_devices(event["sender"] for event in events)
            self._store_room_keys(events)
        try:
            await self._top_up(sync)
            await self._repair_channels()
        except Exception as error:  # The next sync tries again, and messages need not wait.
            log.warning("could not renew the keys of device %s: %s", self.id, error)

    async def decrypt(self, event: Json) -> Json:
        """The event as its sender wrote it, or unchanged if it cannot be read."""
        with suppress(Exception):  # A member can put anything in an event, inside or out.
            if not self._room_key(event):
                await self._learn_devices([event["sender"]])
            text, _ = self._room_key(event).decrypt(event["content"]["ciphertext"])
            inner = json.loads(text)
            # The server checks who may redact, and it cannot check a redaction that it cannot see.
            if inner["room_id"] == event["room_id"] and inner["type"] != "m.room.redaction":
                content = inner["content"] | _in_the_clear(event["content"])
                return event | {"type": inner["type"], "content": content}
        return event

    async def encrypt(self, room_id: str, type: str, content: Json) -> Json:
        """The content of an m.room.encrypted event that the room's present members can read."""
        async with self._sharing.setdefault(room_id, asyncio.Lock()):
            session = await self._share_room_key(room_id)
            # nio would escape all that is not ASCII, and a long reply would no longer fit.
            inner = {"type": type, "content": content, "room_id": room_id}
            ciphertext = session.encrypt(Api.to_canonical_json(inner))
        return _in_the_clear(content) | {
            "algorithm": MEGOLM,
            "ciphertext": ciphertext,
            "session_id": session.id,
            "device_id": self.id,
            "sender_key": self.olm.account.identity_keys["curve25519"],
        }

    async def can_reach(self, user_id: str) -> bool:
        """Has this person a client that can decrypt?"""
        await self._learn_devices([user_id])
        return any(self.olm.device_store.active_user_devices(user_id))

    @staticmethod
    def encrypt_file(data: bytes) -> tuple[bytes, Json]:
        """The bytes to upload, and the keys that go in the message."""
        ciphertext, keys = encrypt_attachment(data)
        return ciphertext, keys

    @staticmethod
    def decrypt_file(path: Path, file: EncryptedFile) -> None:
        """Replace a download with what it holds."""
        try:
            data = decrypt_attachment(path.read_bytes(), file.key, file.sha256, file.iv)
        except (EncryptionError, ValueError):
            path.unlink()
            raise DownloadError("the file does not match the keys in its message") from None
        path.write_bytes(data)

    # Receiving keys

    def _store_room_keys(self, events: list[Json]) -> None:
        """In one commit, because a channel that has moved on cannot read the same key again."""
        try:
            with self.olm.store.database.atomic():
                for event in events:
                    self._read_private_message(event)
                self.olm.save_account()
        except PeeweeException:
            self.olm = Olm(self.user_id, self.id, self.olm.store)  # Back to what is on disk.
            raise

    def _read_private_message(self, event: Json) -> None:
        try:
            if event["type"] == ENCRYPTED:
                self.olm.decrypt_event(OlmEvent.from_dict(event))
        except PeeweeException:
            raise
        except Exception as error:  # Anybody can send one, so it must not stop the sync.
            log.info("skipped a key from %r: %s", event.get("sender"), type(error).__name__)

    def _room_key(self, event: Json) -> Any:
        """Only a key from one of the sender's own devices, so nobody can pose as the author."""
        senders = [device.curve25519 for device in self.olm.device_store[event["sender"]].values()]
        if event["sender"] == self.user_id:
            senders.append(self.olm.account.identity_keys["curve25519"])
        find = self.olm.inbound_group_store.get
        keys = (find(event["room_id"], each, event["content"]["session_id"]) for each in senders)
        return next(filter(None, keys), None)

    async def _top_up(self, sync: Json) -> None:
        """Others open a channel with a one-time key of ours, or else with the fallback key."""
        account = self.olm.account._account  # nio's wrapper knows no fallback keys.
        count, needs_fallback = missing_keys(sync)
        if count and not account.one_time_keys:  # Any that it holds are from a failed upload.
            account.generate_one_time_keys(count)
        if needs_fallback and not account.fallback_key:
            account.generate_fallback_key()
        keys = {
            "one_time_keys": self._offer(account.one_time_keys),
            "fallback_keys": self._offer(account.fallback_key, fallback=True),
        }
        if any(keys.values()):
            self.olm.save_account()
            with suppress(RefusedError):  # After a restore from backup, their ids may be taken.
                await self.ask(f"POST {CLIENT}/keys/upload", keys)
            account.mark_keys_as_published()
            self.olm.save_account()

    def _offer(self, keys: Json, **more: bool) -> Json:
        return {
            f"{KEY_TYPE}:{id}": _signed({"key": key.to_base64(), **more}, self.olm)
            for id, key in keys.items()
        }

    async def _repair_channels(self) -> None:
        """A device whose message we could not read gets an empty one, over a new channel."""
        if self.olm.wedged_devices:
            await self._open_channels(self.olm.get_users_for_key_claiming())
            self.olm.wedged_devices.clear()
        while self.olm.outgoing_to_device_messages:
            await self._send_to_devices(self.olm.outgoing_to_device_messages.pop().as_dict())

    # Sharing keys

    async def _share_room_key(self, room_id: str) -> Any:
        """Our key for this room. It is replaced whenever a device comes or goes."""
        path = f"{room_path(room_id)}/members?not_membership=leave"
        members = [
            event["state_key"]
            for event in (await self.ask(f"GET {path}", {}))["chunk"]
            if event["content"].get("membership") in ("join", "invite")
        ]
        await self._learn_devices(members)
        if missing := self.olm.get_missing_sessions(members):
            await self._open_channels(missing)
        readers = {
            (user, device.id)
            for user in members
            for device in self.olm.device_store.active_user_devices(user)
            if self.olm.session_store.get(device.curve25519)
        }
        sessions = self.olm.outbound_group_sessions
        if self.olm.should_share_group_session(room_id) or (
            sessions[room_id].users_shared_with != readers
        ):
            self.olm.create_outbound_group_session(room_id)
            session = sessions[room_id]
            for _, batch in self.olm.share_group_session_parallel(room_id, members, True):
                await self._send_to_devices(batch)
            session.users_shared_with = readers
            session.mark_as_shared()
        return sessions[room_id]

    async def _learn_devices(self, users: Iterable[str]) -> None:
        async with self._querying:
            if not (unknown := set(users) - self._known_users):
                return
            self._known_users |= unknown  # First, so that a change during the call is not missed.
            found: Json = {}
            try:
                query: Json = {"device_keys": {user: [] for user in unknown}}
                found = (await self.ask(f"POST {CLIENT}/keys/query", query)).get("device_keys", {})
            finally:
                self._known_users -= unknown - found.keys()
            for user, devices in found.items():
                self._take_keys(KeysQueryResponse({user: devices}, {}))

    async def _open_channels(self, devices: dict[str, list[str]]) -> None:
        wanted = {user: dict.fromkeys(ids, KEY_TYPE) for user, ids in devices.items()}
        answer = await self.ask(f"POST {CLIENT}/keys/claim", {"one_time_keys": wanted})
        for user, keys in answer.get("one_time_keys", {}).items():
            self._take_keys(KeysClaimResponse({user: keys}, {}))

    def _take_keys(self, response: Any) -> None:
        """One user's public keys. Broken ones must not silence the bot for the rest of the room."""
        try:
            self.olm.handle_response(response)
        except PeeweeException:
            raise
        except Exception as error:
            log.info("skipped a member's broken device keys: %s", type(error).__name__)

    async def _send_to_devices(self, messages: Json) -> None:
        await self.ask(f"PUT {CLIENT}/sendToDevice/{ENCRYPTED}/{token_hex(16)}", messages)

    # The bot's identity

    async def _cross_sign(self, device: Json, listed_master: Json | None) -> None:
        """Vouch for this device as its owner. An identity that a person set up is left alone."""
        master = self._open("master")
        signer = self._open("self_signing")
        master.store.database.close()
        signer.store.database.close()
        if listed_master is None:
            identity = {
                "master_key": _public(master),
                "self_signing_key": _signed(_public(signer), master, _fingerprint(master)),
            }
            await self.ask(f"POST {CLIENT}/keys/device_signing/upload", identity)
        elif listed_master["keys"] != _public(master)["keys"]:
            raise RefusedError("another client holds the account's identity")
        signatures = {self.user_id: {self.id: _signed(device, signer, _fingerprint(signer))}}
        await self.ask(f"POST {CLIENT}/keys/signatures/upload", signatures)

    def _open(self, name: str) -> Any:
        """A key pair and all that belongs to it, made at first use."""
        path = self.folder / f"{sha256(f'{self.user_id} {name}'.encode()).hexdigest()[:16]}.db"
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)  # A copy from a backup may be open to all.
        path.touch(mode=0o600)
        store = SqliteStore(self.user_id, name, str(self.folder), database_name=path.name)
        return Olm(self.user_id, name, store)


def _in_the_clear(content: Json) -> Json:
    return {name: content[name] for name in IN_THE_CLEAR if name in content}


def _fingerprint(owner: Any) -> str:
    return str(owner.account.identity_keys["ed25519"])


def _public(owner: Any) -> Json:
    """A cross-signing key, as the server lists it."""
    key = _fingerprint(owner)
    return {"user_id": owner.user_id, "usage": [owner.device_id], "keys": {f"ed25519:{key}": key}}


def _signed(value: Json, signer: Any, key_id: str | None = None) -> Json:
    signature = {f"ed25519:{key_id or signer.device_id}": signer.sign_json(value)}
    return value | {"signatures": {signer.user_id: signature}}
