"""The sending half of the Feishu adapter.

`api.call` takes the HTTP verb and the path with its query, such as
"POST /open-apis/im/v1/messages/om_1/reply", and the JSON body or form.
"""

import json
from pathlib import Path

from channels_demo.feishu import wire
from channels_demo.feishu.markup import write_post
from channels_demo.feishu.wire import MESSAGES, message_path
from channels_demo.toolkit.caches import Recent
from channels_demo.toolkit.packaged import (
    DeletingAdapter,
    Json,
    PreviewingAdapter,
    file_size,
    unseen,
)
from kernel import DeliveryInfo, Media, RefusedError, Styled
from kernel.extras.pacer import MAX_ATTEMPTS

_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")
_MAX_PICTURE_BYTES = 10_000_000


class FeishuOutbound(PreviewingAdapter, DeletingAdapter):
    """There is no typing indicator. The usual stand-in, a reaction, never lapses by itself."""

    channel = "feishu"
    limit = wire.MAX_POST_BYTES - 1000  # The rest is for the request's other fields.
    idempotent = True
    preview_interval = 2.0
    _edits_left: Recent[str, int]
    _is_ours: Recent[str, bool]  # By message id. Feishu sends no echo to learn it from.

    def size(self, piece: Styled) -> int:
        """The content is a string in the request, so it is escaped twice; at worst to ASCII."""
        return len(json.dumps(write_post(piece)))

    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        return await self._send({"msg_type": "post", "content": write_post(piece)}, info, key)

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        await self._call(
            f"PUT {message_path(id)}", {"msg_type": "post", "content": write_post(piece)}
        )

    async def remove(self, id: str, info: DeliveryInfo) -> None:
        await self._call(f"DELETE {message_path(id)}", {})

    async def preview(self, text: str, info: DeliveryInfo) -> str | None:
        """A message takes 20 edits. The draft stands still in time to leave some for the end."""
        if (draft := info.preview_id) and not self._edits_left.get(draft):
            return None
        if id := await super().preview(text, info):
            left = self._edits_left[id] - 1 if draft else wire.MAX_EDITS - MAX_ATTEMPTS
            self._edits_left.put(id, left)
        return id

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> str | None:
        path = Path(media.path or "")
        kind, form = _upload_form(path, await file_size(path), media.name)
        with unseen("the upload"):
            handle = (await self._call(f"POST /open-apis/im/v1/{kind}s", form))[f"{kind}_key"]
        content = json.dumps({f"{kind}_key": handle})
        return await self._send({"msg_type": kind, "content": content}, info, key)

    async def _send(self, message: Json, info: DeliveryInfo, key: str) -> str | None:
        plan, body = info.reply, message | {"uuid": key}
        in_topic = plan.mode == "thread" or (plan.mode == "reply" and bool(plan.message_thread_id))
        # A topic's id is no address: the way in is to reply to one of its messages.
        anchors = [plan.reply_to_id, plan.thread_parent_id] if in_topic else [plan.reply_to_id]
        for anchor in filter(None, anchors if plan.mode in ("thread", "reply") else ()):
            try:
                reply = body | {"reply_in_thread": in_topic}
                return await self._post(f"{message_path(anchor)}/reply", reply)
            except wire.RecalledError:
                continue
        if in_topic:  # Sending to the chat instead would open a new topic.
            raise RefusedError("the topic has no message left to reply to")
        to = plan.target
        kind = "open_id" if plan.mode == "direct" or to.startswith("ou_") else "chat_id"
        if plan.mode == "direct" and not to.startswith("ou_"):
            to = info.context.sender.id
        return await self._post(f"{MESSAGES}?receive_id_type={kind}", {"receive_id": to} | body)

    async def _post(self, path: str, body: Json) -> str | None:
        id: str | None = (await self._call(f"POST {path}", body)).get("message_id")
        if id:
            self._is_ours.put(id, True)
        return id

    async def _call(self, method: str, body: Json) -> Json:
        return wire.data_of(await self.api.call(method, body))


def _upload_form(path: Path, size: int, name: str | None) -> tuple[str, Json]:
    if path.suffix.lower() in _PICTURES and size <= _MAX_PICTURE_BYTES:
        return "image", {"image_type": "message", "image": path}
    return "file", {"file_type": "stream", "file_name": name or path.name, "file": path}
