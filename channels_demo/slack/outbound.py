"""The sending half of the Slack adapter: from a reply plan to Web API calls."""

from pathlib import Path
from typing import Any

from channels_demo.slack.markup import to_mrkdwn
from channels_demo.slack.wire import checked
from channels_demo.toolkit.packaged import (
    DeletingAdapter,
    Json,
    PreviewingAdapter,
    file_size,
    unseen,
)
from kernel import DeliveryInfo, Media, Styled, utf8_bytes


class SlackOutbound(PreviewingAdapter, DeletingAdapter):
    channel = "slack"
    limit = 4000  # Slack splits a longer post wherever it likes, and refuses a longer edit.
    preview_interval = 1.2  # chat.update allows 50 calls a minute.
    typing_interval = 60.0  # A status lasts two minutes.

    def size(self, piece: Styled) -> int:
        # Slack does not name its unit, and bytes are the strictest reading.
        return utf8_bytes(Styled(to_mrkdwn(piece)))

    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        body = {"channel": await self._channel(info), "text": to_mrkdwn(piece), **_thread(info)}
        return (await self._call("chat.postMessage", body)).get("ts")

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        # Unlike a post, an edit is by default parsed as if a person had typed it.
        body = {"channel": await self._channel(info), "ts": id, "parse": "none"}
        await self._call("chat.update", body | {"text": to_mrkdwn(piece)})

    async def remove(self, id: str, info: DeliveryInfo) -> None:
        await self._call("chat.delete", {"channel": await self._channel(info), "ts": id})

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> None:
        """Slack shares the file a moment later, and does not tell the message's ts."""
        path, channel = Path(media.path or ""), await self._channel(info)
        name = media.name or path.name
        length = await file_size(path)
        slot = await self._prepare("files.getUploadURLExternal", filename=name, length=length)
        await self._prepare("upload", url=slot.get("upload_url"), file=path)
        body = {"files": [{"id": slot.get("file_id"), "title": name}], "channel_id": channel}
        await self._call("files.completeUploadExternal", body | _thread(info))

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        """A bot can show a status under a thread, and nowhere else."""
        if thread := _thread(info):
            body = {"channel_id": await self._channel(info), "status": "is typing..." if on else ""}
            await self._call("assistant.threads.setStatus", body | thread)

    async def _channel(self, info: DeliveryInfo) -> str:
        target = info.reply.target
        if not target.startswith(("U", "W")):
            if info.reply.mode != "direct" or target.startswith("D"):
                return target
            target = info.context.sender.id
        # A post would take the user's id, but edits and uploads need the conversation's.
        opened = await self._prepare("conversations.open", users=target)
        return str(opened["channel"]["id"])

    async def _call(self, method: str, body: Json) -> Json:
        return checked(method, await self.api.call(method, body))

    async def _prepare(self, method: str, **body: Any) -> Json:
        with unseen(method):
            return await self._call(method, body)


def _thread(info: DeliveryInfo) -> Json:
    """Slack's only way to reply to a message is a thread under it."""
    plan = info.reply
    mode, root = plan.mode, plan.message_thread_id
    if mode in ("thread", "reply"):
        root = root or info.context.conversation.thread_id or plan.reply_to_id
    elif mode != "direct" or not plan.target.startswith("D"):
        root = None
    return {"thread_ts": root} if root else {}
