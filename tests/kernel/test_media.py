"""Attachments as facts."""

import pytest

from kernel import Media, describe_media, to_media


@pytest.mark.parametrize(
    ("records", "text"),
    [
        ([], ""),
        ([{}], "<media:attachment>"),
        ([{"kind": "sticker", "content_type": "video/webm"}], "<media:sticker>"),
        ([{"content_type": "Audio/OGG", "url": "https://x.example/a.png"}], "<media:audio>"),
        ([{"url": "https://x.example/a.MP4?b.png", "path": "a.png"}], "<media:video>"),
        ([{"path": "a.png"}, {"path": "b.webp"}], "<media:image> (2 images)"),
        ([{"path": "a.png"}, {"path": "b.pdf"}], "<media:document> (2 files)"),
    ],
)
def test_the_kind_comes_from_the_most_reliable_clue(records, text):
    assert describe_media(to_media(records)) == text


def test_defaults_fill_gaps_and_every_record_keeps_its_place():
    media = to_media([{"kind": "audio"}, {}, Media(path="c")], kind="image")
    assert media == (Media(kind="audio"), Media(kind="image"), Media(kind="image", path="c"))


@pytest.mark.parametrize(
    ("url", "safe"),
    [
        ("https://me:pw@x.example/a.png?t=1#k", "https://x.example/a.png"),
        ("https://x.example/file/bot123456:" + "Ab" * 16 + "/a.png", None),
        ("https://[broken", None),
    ],
)
def test_no_credential_survives_in_a_url(url, safe):
    assert Media(url=url).without_credentials().url == safe
