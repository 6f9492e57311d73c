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


@pytest.mark.parametrize("name", ["9e107d9d372bb6826bd81d3542a419d6.jpg", "sk-hynix-results.png"])
def test_a_file_name_that_looks_like_a_secret_keeps_its_address(name):
    url = f"https://files.example.org/T1-F1/{name}"
    assert Media(url=f"{url}?t=secret").without_credentials().url == url
    assert (
        Media(url=f"https://x.example.org/xoxb-123456789/{name}").without_credentials().url is None
    )
