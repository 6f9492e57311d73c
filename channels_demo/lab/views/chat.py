"""A lab's conversation, as the people in it would see it."""

from collections.abc import Iterable

from channels_demo.lab.views import look
from channels_demo.lab.views.look import COLOURS, Html, View, badge, bdi, bold, div, muted, tag
from channels_demo.rig import Step
from channels_demo.toolkit.scene import Post
from channels_demo.why.text import kind_of, label, reason_of, scrub, short
from kernel import Result

MAX_STEPS = 40
_AVATARS = ("#0e7490", "#be3f7c", "#6d5bd0", "#7c6f1d", "#5b6673")


def place(post: Post) -> str:
    partner = post.room.partner  # By the cast's name, which a rename leaves alone.
    room = f"DM with {partner.name.title()}" if partner else f"#{post.room.name}"
    if (root := post.thread) is None:
        return room
    # A thread that somebody opened under a name has no events of its own.
    return f"{room} › {'thread' if root.events else short(root.text, 24)}"


def words(post: Post) -> str:
    files = [f"📎 {file.name}" for file in post.files]
    buttons = [f"[{label}]" for label in post.buttons]
    return scrub(" ".join([post.text, *files, *buttons])).strip()


def deed(step: Step) -> str:
    """A step that is not a new message, in words."""
    return step.story(lambda post: f"“{short(words(post), 30)}”").removesuffix(".")


def told(step: Step) -> tuple[str, str, str]:
    """Who acted, where, and what they said or did. A run that ends early never finds that out."""
    post = step.seen
    given = step.arguments
    if post is None:  # A join.
        return given["who"].title(), f"#{given['room'].removeprefix('#')}", deed(step)
    who = given["who"].title() if step.action in ("react", "choose") else post.author.display_name
    return who, place(post), words(post) if step.action == "say" else deed(step)


def verdict(result: Result | None) -> Html:
    if result is None:
        return look.pill("◌ under way", look.SLATE)
    return badge(kind_of(result), short(reason_of(result), 28))


def avatar(name: str, *, from_bot: bool = False) -> Html:
    colour = COLOURS["dispatch"] if from_bot else _AVATARS[sum(map(ord, name)) % len(_AVATARS)]
    face = "color:#fff;width:26px;height:26px;line-height:26px;border-radius:7px;text-align:center"
    return div(name[:1].upper(), style=f"background:{colour};{face};flex-shrink:0;margin-top:3px")


def origins(post: Post) -> list[Html]:
    """What a message answers, and whom it was forwarded from."""
    lines = []
    if quoted := post.reply_to:
        lines.append(div(tag("small", muted("↩ ", bdi(short(words(quoted), 40))))))
    if origin := post.forwarded_from:
        lines.append(div(tag("small", muted("forwarded from ", bdi(origin.display_name)))))
    return lines


def message(post: Post, note: object = "", *, from_bot: bool = False) -> Html:
    name = post.author.display_name
    where = tag("small", muted(bdi(place(post))))
    title = div(bold(bdi(short(name, 30))), " ", where, " ", note)
    body = div(title, *origins(post), look.prose(words(post)), style="min-width:0")
    style = f"display:flex;gap:8px;padding:3px 0 3px {20 * bool(post.thread)}px"
    return div(avatar(name, from_bot=from_bot), body, style=style)


def outcome(step: Step) -> Result | None:
    """A step's result, or its first failure. None while it is under way."""
    failed = next((result for result in step.results if result.error), None)
    return failed or (step.result if step.results else None)


def exchange(step: Step) -> Html:
    """What somebody did, its admission, and what the bot posted because of it."""
    note = verdict(outcome(step))
    if step.action == "say" and step.seen:
        first = message(step.seen, note)
    else:
        first = div(muted(bdi(deed(step))), " ", note, style="padding:3px 0 3px 34px")
    return look.join([first, *(message(post, from_bot=True) for post in _standing(step))])


def _standing(step: Step) -> list[Post]:
    """The bot's answers to a step, without those that were deleted since."""
    return [post for post in step.answers if not post.deleted]


def transcript(steps: list[Step]) -> View:
    shown = steps[-MAX_STEPS:]
    note = f"{len(steps) - len(shown):,} earlier messages are not shown." if shown != steps else ""
    note = note if steps else "Nobody has said anything yet."
    style = f"border:{look.RULE};border-radius:8px;padding:6px 12px;max-width:640px"
    markup = div(muted(note), *map(exchange, shown), style=style)
    lines = [line for step in shown for line in _lines(step)]
    return View(markup, "\n".join(filter(None, [note, *lines])))


def _lines(step: Step) -> Iterable[str]:
    def line(post: Post) -> str:
        return f"[{place(post)}] {post.author.display_name}: {short(words(post), 200)}"

    first = line(step.seen) if step.action == "say" and step.seen else deed(step)
    result = outcome(step)
    yield f"{first}  ({label(kind_of(result), reason_of(result)) if result else '…'})"
    yield from map(line, _standing(step))
