"""The files of a message, as a model can take them. Only local copies are read."""

from pathlib import Path

from pydantic_ai import BinaryContent

from kernel import Context, Media
from kernel.extras.envelope import MAX_NAME, indent, plain

MAX_IMAGES = 8
MAX_IMAGE_BYTES = 5 * 1024 * 1024
IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def read_attachments(
    context: Context, max_characters: int, max_images: int
) -> tuple[str, list[BinaryContent]]:
    """The text of its text files, with a line for each file that is left out; and its images."""
    lines = []
    images: list[BinaryContent] = []
    for item in context.media:
        name = plain((item.name or item.category)[:MAX_NAME])
        if len(images) < max_images and (image := _read_image(item)):
            images.append(image)
        elif not _may_be_text(item):
            lines.append(f"[Attached file {name} is not shown to you]")
        elif (text := _read_text(item, max_characters + 1)) is not None:
            cut = ", cut short at the limit" if len(text) > max_characters else ""
            lines.append(f"[Attached file {name}{cut}]\n    {indent(text[:max_characters])}")
            max_characters = max(max_characters - len(text), 0)
        else:
            lines.append(f"[Attached file {name} is not shown to you, since it is not UTF-8 text]")
    for entry in reversed(context.history):
        for item in entry.media:
            if len(images) < max_images and (image := _read_image(item)):
                images.append(image)
    return "".join(f"{line}\n" for line in lines), images


def _may_be_text(item: Media) -> bool:
    """Platforms give logs and code all sorts of types, so the content has to tell."""
    is_pdf = item.content_type == "application/pdf"  # One can consist of nothing but ASCII.
    is_local = item.path is not None and Path(item.path).is_file()
    return is_local and not is_pdf and item.category not in ("image", "audio", "sticker")


def _read_text(item: Media, characters: int) -> str | None:
    try:
        with Path(str(item.path)).open(encoding="utf-8-sig") as file:
            text = file.read(characters)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _read_image(item: Media) -> BinaryContent | None:
    kind = _image_type(item)
    if item.path and kind:
        path = Path(item.path)
        if path.is_file() and path.stat().st_size <= MAX_IMAGE_BYTES:
            return BinaryContent(path.read_bytes(), media_type=f"image/{kind}")
    return None


def _image_type(media: Media) -> str | None:
    """One of the formats that models accept."""
    if stated := (media.content_type or "").lower():
        return next((kind for kind in IMAGE_TYPES.values() if stated == f"image/{kind}"), None)
    return IMAGE_TYPES.get(Path(media.name or media.path or "").suffix.lower())
