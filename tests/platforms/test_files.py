import pytest

from kernel import Media, Payload, Policy
from tests.platforms.helpers import RICH, rig_on


def downloading(platform, failing=()):
    """A rig that only Ada may use, and the files asked for. Those at `failing` places fail."""
    asked = []

    async def download(media):
        asked.append(media)
        if len(asked) in failing:
            raise OSError("file is too big")
        return media.replace(path=f"/files/{media.name}")

    rig = rig_on(platform, download=download)
    rig.policy = Policy(allow_from=rig.ids("ada"))
    return rig, asked


def paths(media):
    return [item.path for item in media]


@pytest.mark.parametrize("platform", RICH)
async def test_files_and_quoted_files_are_downloaded_only_for_allowed_people(platform):
    rig, asked = downloading(platform)
    await rig.say("eve", room="dm", attach="virus.pdf")
    await rig.say("eve", "@bot look", attach="virus.png")
    assert not asked
    result = await rig.say("ada", room="dm", attach="a.pdf")
    assert paths(result.context.media) == ["/files/a.pdf"]
    quoting = await rig.say("ada", "and this?", reply_to=result)
    assert paths(quoting.context.supplemental.quote.media) == ["/files/a.pdf"]
    assert paths(quoting.context.media) == ["/files/a.pdf"]


@pytest.mark.parametrize("platform", RICH)
async def test_a_failed_download_is_a_warning_and_loses_no_message(platform):
    rig, asked = downloading(platform, failing=[1])
    result = await rig.say("ada", room="dm", attach="a.pdf")
    assert result.replies and "too big" in result.warnings[0]
    assert [media.id for media in result.context.media] == [asked[0].id]


@pytest.mark.parametrize("platform", [name for name in RICH if name != "matrix"])  # No albums.
async def test_one_failed_download_is_a_warning_and_costs_no_other(platform):
    rig, asked = downloading(platform, failing=[1])
    result = await rig.say("ada", room="dm", attach=["a.png", "b.png"])
    media = result.context.media
    assert len(result.warnings) == 1
    assert [(item.id, bool(item.path)) for item in media] == [
        (asked[0].id, False),
        (asked[1].id, True),
    ]


@pytest.mark.parametrize(("text", "outcome"), [("", "not_sent"), ("Here", "partial")])
@pytest.mark.parametrize("platform", RICH)
async def test_a_missing_file_is_named(platform, tmp_path, text, outcome):
    payload = Payload(text=text, media=[Media(path=str(tmp_path / "gone.png"))])
    result = await rig_on(platform, lambda context: payload, raises=False).say("ada", "@bot go")
    assert result.deliveries[0].outcome == outcome
    assert "cannot read gone.png" in str(result.deliveries[0].error)


@pytest.mark.parametrize("platform", ["slack", "matrix", "feishu"])  # These upload, then post.
async def test_a_broken_upload_was_not_sent_and_shows_no_token(platform, tmp_path):
    def broken(method, body):
        raise OSError("cannot reach https://example.org/upload?access_token=s3cretvalue")

    (path := tmp_path / "map.png").write_bytes(b"png")
    rig = rig_on(platform, lambda context: Payload(media=[Media(path=str(path))]), raises=False)
    rig.sim.answer = broken
    [settled] = (await rig.say("ada", "@bot go")).deliveries
    assert settled.outcome == "not_sent"
    assert "cannot reach" in str(settled.error) and "s3cret" not in str(settled.error)


@pytest.mark.parametrize("platform", RICH)
async def test_of_unaddressed_talk_only_images_are_downloaded(platform):
    rig, asked = downloading(platform)
    for name in ("a.pdf", "b.png", "c.mp4"):
        assert (await rig.say("ada", attach=name)).kept_in_history
    assert [item.category for item in asked] == ["image"]


async def test_no_more_images_are_downloaded_than_history_keeps():
    rig, asked = downloading("slack")
    await rig.say("ada", attach=["a.pdf", *(f"{n}.png" for n in range(6))])
    assert [item.name for item in asked] == ["0.png", "1.png", "2.png", "3.png"]
