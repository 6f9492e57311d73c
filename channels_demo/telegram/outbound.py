"""The sending half of the Telegram adapter: from a reply plan to Bot API calls."""

import mimetypes
from pathlib import Path

from channels_demo.telegram import markup, wire
from channels_demo.telegram.reading import TelegramState
from channels_demo.toolkit.packaged import (
    DeletingAdapter,
    GoneError,
    Json,
    PreviewingAdapter,
    file_size,
)
from kernel import DeliveryInfo, Media, NotDispatchedError, RateLimitedError, RefusedError, Styled

GENERAL_TOPIC = 1
_GONE = ("message to edit not found", "message to delete not found", "MESSAGE_ID_INVALID")

# Telegram shows these formats in the chat. Any other goes as a document.
_SHOWN_AS = {
    "image/jpeg": "photo",
    "image/png": "photo",
    "image/gif": "animation",
    "video/mp4": "video",
    "audio/mpeg": "audio",
    "audio/mp4": "audio",
}


class TelegramRefusedError(RefusedError):
    """Telegram understood a call, and will never carry it out."""

    def __init__(self, method: str, response: wire.Response) -> None:
        super().__init__(f"Telegram refused {method}: {response.description}")
        self.code = response.error_code
        self.description = response.description.lower()
        self.moved_to = response.parameters and response.parameters.migrate_to_chat_id


class TelegramOutbound(PreviewingAdapter, DeletingAdapter):
    """Every call takes its address from `_place`, so text, drafts and files cannot part ways."""

    channel = "telegram"
    limit = markup.MAX_UNITS
    preview_interval = 3.5  # A group takes 20 calls a minute, and the final edit needs one.
    state: TelegramState
    link_previews: bool

    def pieces(self, whole: Styled, info: DeliveryInfo) -> list[Styled]:
        return super().pieces(markup.adapt(whole), info)

    def size(self, piece: Styled) -> int:
        return markup.size(piece)

    async def post(self, piece: Styled, info: DeliveryInfo, key: str) -> str | None:
        return await self._send("sendMessage", self._text(piece), info)

    async def edit(self, id: str, piece: Styled, info: DeliveryInfo, key: str) -> None:
        try:
            await self._call("editMessageText", _locate(id, info) | self._text(piece))
        except TelegramRefusedError as error:
            if "message is not modified" not in error.description:  # It says so already.
                raise

    async def remove(self, id: str, info: DeliveryInfo) -> None:
        await self._call("deleteMessage", _locate(id, info))

    async def upload(self, media: Media, info: DeliveryInfo, key: str) -> str | None:
        path = Path(media.path or "")
        await file_size(path)  # A missing file is known not to be sent, whatever the client says.
        mime = media.content_type or mimetypes.guess_type(media.name or path.name)[0] or ""
        name = {"filename": media.name} if media.name else {}
        if media.kind != "document" and (field := _SHOWN_AS.get(mime)):
            try:
                return await self._send(f"send{field.title()}", {field: path, **name}, info)
            except TelegramRefusedError as error:
                if error.code not in (400, 413):  # Too big or too thin for a photo is still a file.
                    raise
        return await self._send("sendDocument", {"document": path, **name}, info)

    async def typing(self, on: bool, info: DeliveryInfo) -> None:
        """There is no call to stop it: it lapses in five seconds, or when the bot posts."""
        context, target = info.context, info.reply.target
        if not on or context.conversation.kind == "channel":
            return
        if self.pacer.wait_left(target, info.clock):
            return
        body = _place(info) | {"action": "typing"}
        body.pop("reply_parameters", None)
        if (context.channel_context or {}).get("is_forum") and info.reply.mode != "direct":
            body.setdefault("message_thread_id", GENERAL_TOPIC)  # Only typing wants General's id.
        try:
            await self._call("sendChatAction", body)
        except RateLimitedError as error:
            self.pacer.cool_down(target, error.retry_after, info.clock)

    def _text(self, piece: Styled) -> Json:
        body = markup.render(piece)
        if not self.link_previews:
            body["link_preview_options"] = {"is_disabled": True}
        return body

    async def _send(self, method: str, content: Json, info: DeliveryInfo) -> str | None:
        place = _place(info)
        try:
            return await self._call(method, place | content)
        except TelegramRefusedError as error:
            if not (supergroup := error.moved_to):
                raise
        # The same people under a new id. Messages are numbered afresh there, so the one that we
        # answer cannot be quoted, and our own id must say which chat it counts in.
        self.state.note_migration(place["chat_id"], supergroup)
        id = await self._call(method, {"chat_id": supergroup} | content)
        return id and f"{supergroup}:{id}"

    async def _call(self, method: str, body: Json) -> str | None:
        """Make one call, and return the id of the message that it made, if any."""
        response = wire.Response.read(await self.api.call(method, body))
        if response.ok:
            id = response.result.get("message_id") if isinstance(response.result, dict) else None
            return str(id) if id else None
        if response.error_code == 429:
            wait = response.parameters and response.parameters.retry_after
            raise RateLimitedError(wait or response.retry_after or 5)
        if response.error_code == 400 and response.description.endswith(_GONE):
            raise GoneError(f"Telegram refused {method}: {response.description}")
        # A proxy can answer 400 or 403 too, but only Telegram starts a description like this.
        is_telegrams = response.description.startswith(("Bad Request", "Forbidden"))
        if response.error_code == 413 or (response.error_code in (400, 403) and is_telegrams):
            raise TelegramRefusedError(method, response)
        if 400 <= response.error_code < 500:  # A bad token gets 401 or 404.
            raise NotDispatchedError(f"Telegram refused {method}: {response.description}")
        # A gateway can fail after Telegram has posted the message.
        raise ConnectionError(f"{method} got {response.error_code} {response.description}")


def _locate(id: str, info: DeliveryInfo) -> Json:
    """The fields that name one of our messages. Its id names a chat only after a migration."""
    chat, _, message = id.rpartition(":")
    return {"chat_id": wire.native_id(chat) or _place(info)["chat_id"], "message_id": int(message)}


def _place(info: DeliveryInfo) -> Json:
    """The fields of a call that say where it goes."""
    plan, context = info.reply, info.context
    mode = plan.source_reply_delivery_mode
    if mode == "direct" and context.conversation.kind != "direct":
        person = plan.delivery_target or plan.reply_target or context.sender.id
        if person.startswith("-"):  # Sending there would show a private answer to everybody.
            raise RefusedError("the sender wrote as a group or channel, which has no DM")
        return {"chat_id": wire.native_id(person)}
    place: Json = {"chat_id": wire.native_id(plan.target)}
    if mode == "channel":
        return place
    if plan.message_thread_id and (topic := int(plan.message_thread_id)) != GENERAL_TOPIC:
        place["message_thread_id"] = topic
    if plan.reply_to_id:
        # Every part quotes it: under a channel's post, only a reply is among the comments.
        quoted = {"message_id": int(plan.reply_to_id), "allow_sending_without_reply": True}
        place["reply_parameters"] = quoted
    return place
