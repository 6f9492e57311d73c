"""What an exported Telegram message holds, as the fields that the Bot API gives it."""

import json
from pathlib import PurePosixPath
from typing import Any

from channels_demo.toolkit.scene import Json
from kernel import Styled, utf16_units

_ENTITIES = {"link": "url", "mention_name": "text_mention", "phone": "phone_number"}
_MEDIA = {
    "sticker": "sticker",
    "animation": "animation",
    "video_file": "video",
    "video_message": "video_note",
    "voice_message": "voice",
    "audio_file": "audio",
}
_RICH_KEYS = {"href": "url", "rows": "cells"}


def read_content(message: Json, file_id: str) -> Json:
    text, entities = _flatten(message.get("text") or "")
    fields = _file(message, file_id) or _card(message)
    if fields:
        fields |= {"caption": text, "caption_entities": entities}
    else:
        fields = {"text": text, "entities": entities}
    if rows := message.get("inline_bot_buttons"):
        fields["reply_markup"] = {"inline_keyboard": [list(map(_button, row)) for row in rows]}
    return fields


def _flatten(parts: str | list[Any]) -> tuple[str, list[Json]]:
    """A text that is exported in styled pieces, as one string with its entities."""
    if isinstance(parts, str):
        return parts, []
    texts = []
    entities = []
    offset = 0
    for part in parts:
        text = part if isinstance(part, str) else part["text"]
        length = utf16_units(Styled(text))
        if not isinstance(part, str) and part["type"] != "plain":
            entity = {"type": _ENTITIES.get(part["type"], part["type"]), "url": part.get("href")}
            user = {"id": part["user_id"], "first_name": text} if "user_id" in part else None
            entities.append(entity | {"offset": offset, "length": length, "user": user})
        texts.append(text)
        offset += length
    return "".join(texts), entities


def _file(message: Json, file_id: str) -> Json:
    if "photo" in message:
        return {"photo": [{"file_id": file_id, "width": message.get("width", 0)}]}
    if "file" not in message:
        return {}
    path = message["file"]  # Or a sentence in brackets, if the file was left out.
    name = message.get("file_name") or (None if "(File " in path else PurePosixPath(path).name)
    file = {"file_id": file_id, "file_name": name, "mime_type": message.get("mime_type")}
    if emoji := message.get("sticker_emoji"):
        file |= {"file_name": None, "emoji": emoji}
    return {_MEDIA.get(message.get("media_type", ""), "document"): file}


def _card(message: Json) -> Json:
    place = message.get("location_information")
    match message:
        case {"poll": {"question": question, "answers": answers}}:
            return {"poll": _styled("question", question) | {"options": _answers(answers)}}
        case {"todo_list": {"title": title, "answers": answers}}:
            return {"checklist": _styled("title", title) | {"tasks": _answers(answers)}}
        case {"place_name": title}:
            address = message.get("address", "")
            return {"venue": {"title": title, "address": address, "location": place}}
        case {"game_title": title}:
            return {"game": {"title": title, "description": message.get("game_description", "")}}
        case {"invoice_information": invoice}:  # It is exported as JSON inside a string.
            return {"invoice": json.loads(invoice) if isinstance(invoice, str) else invoice}
        case {"contact_information": contact}:
            return {"contact": contact}
        case {"giveaway_information": giveaway}:
            return {"giveaway": {"prize_description": giveaway.get("additional_prize", "")}}
        case {"giveaway_results": results}:
            return {"giveaway_winners": {"prize_description": results.get("additional_prize", "")}}
        case {"paid_stars_amount": stars}:
            return {"paid_media": {"star_count": stars, "paid_media": [{"type": "preview"}]}}
        case {"rich_message": rich}:
            return {"rich_message": _renamed(rich)}
    return {"location": place} if place else {}


def _styled(name: str, parts: str | list[Any]) -> Json:
    text, entities = _flatten(parts)
    return {name: text, f"{name}_entities": entities}


def _answers(answers: list[Json]) -> list[Json]:
    return [_styled("text", answer["text"]) for answer in answers]


def _button(button: Json) -> Json:
    link = {"url": button["data"]} if button.get("type") == "url" else {}
    return {"text": button.get("text", "")} | link


def _renamed(node: Any) -> Any:
    """A rich message has the Bot API's shape, but for the names of a few keys."""
    if isinstance(node, dict):
        return {_RICH_KEYS.get(key, key): _renamed(value) for key, value in node.items()}
    return list(map(_renamed, node)) if isinstance(node, list) else node
