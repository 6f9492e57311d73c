"""Where somebody is in the playground's chat, and what they can do there."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from channels_demo.lab.base import BaseLab
from channels_demo.lab.widgets.detail import Detail
from channels_demo.lab.widgets.widget import Interactive
from channels_demo.rig import Step
from channels_demo.toolkit.scene import Post, Room
from channels_demo.toolkit.simulator import Simulator, UnsupportedError

PAGE = 30
Aim = Literal["reply_to", "thread", "edit"]


class Conversation:
    """One lab's chat, as `person` sees it in `room`. `do` runs what they do."""

    def __init__(
        self,
        owner: Interactive,
        lab: BaseLab,
        detail: Detail,
        do: Callable[[Awaitable[object]], Awaitable[None]],
    ) -> None:
        self.owner = owner
        self.lab = lab
        self.detail = detail
        self.do = do
        self.unavailable = {tool: _objection(lab, tool) for tool in _TOOLS}
        self.person = "ada"
        self.room = "general"  # Or "dm", which is the person's own, so nobody posts in another's.
        self.aim: tuple[Aim, Post] | None = None
        self.attach = False
        self.limit = PAGE
        self.moves = 0  # Each one has the page scroll to what is open.

    def follow(self, step: Step) -> None:
        """Go to where a step happens, and open it."""
        room = room_of(step, self.lab.sim)
        if room and room.partner:
            self._go(room.partner.name, "dm")
        elif room:
            self._go(self.person, room.name)
        self.detail.show(step)
        self.moves += 1

    def _go(self, person: str, room: str) -> None:
        if room != self.room or (room == "dm" and person != self.person):
            self.cancel()
            self.limit = PAGE
            self.moves += 1
        self.person = person
        self.room = room

    # What people do.

    def be(self, person: str) -> None:
        self._go(person, self.room)

    def enter(self, room: str) -> None:
        self._go(self.person, room)

    def show_earlier(self) -> None:
        self.limit += PAGE

    def toggle_attach(self) -> None:
        self.attach = not self.attach

    def aim_at(self, post: Post, aim: Aim) -> None:
        if aim == "thread":
            post = post.thread or post
        self.aim = aim, post
        self.owner.widget.send({"editing": post.text if aim == "edit" else None})

    def open_topic(self) -> None:
        sim = self.lab.sim
        root = sim.thread("launch", sim.room(self.room, sim.person(self.person)))
        self.aim_at(root, "thread")

    def cancel(self) -> None:
        if self.aim:
            self.aim = None
            self.owner.widget.send({"editing": None})

    async def send(self, text: str) -> None:
        if not (text.strip() or self.attach):
            return
        aim, post = self.aim or ("", None)
        if aim == "edit" and post:
            action = self.lab.edit(post, text)
        else:
            where: dict[str, Any] = {aim: post} if aim == "reply_to" else {"thread": _thread(post)}
            attach = "radar.png" if self.attach else ()
            action = self.lab.say(self.person, text, room=self.room, attach=attach, **where)
        self.attach = False
        if aim != "thread":
            self.aim = None
        try:
            await self.do(action)
        except Exception:
            self.owner.widget.send({"unsent": text})
            raise

    async def react(self, post: Post) -> None:
        await self.do(self.lab.react(self.person, post))

    async def delete(self, post: Post) -> None:
        if self.aim and self.aim[1] is post:
            self.cancel()
        if not post.deleted:  # The second of two quick clicks finds it gone.
            await self.do(self.lab.delete(post))

    async def redeliver(self, post: Post) -> None:
        await self.do(self.lab.redeliver(post))

    async def choose(self, post: Post, label: str) -> None:
        if label in post.buttons:  # Or else a second click would type the label into the chat.
            await self.do(self.lab.choose(self.person, post, label))

    async def stop(self, step: Step) -> None:
        """Whoever asked sends /stop, in the same place."""
        if step.post is None or step not in self.lab.running:
            return
        who = step.arguments.get("who", step.post.author.name)
        thread = _thread(step.post.thread)
        await self.do(self.lab.say(who, "/stop", room=step.post.room.name, thread=thread))


def _redelivered(sim: Simulator, post: Post) -> list[Any]:
    sim.require("redelivery")
    return post.events


_TOOLS: dict[str, Callable[[Simulator, Post], list[Any]]] = {
    "Reply": lambda sim, post: sim.say("bob", "hi", reply_to=post).events,
    "Thread": lambda sim, post: sim.say("bob", "hi", thread=post).events,
    "Topic": lambda sim, post: sim.say("bob", "hi", thread="launch").events,
    "Image": lambda sim, post: sim.say("bob", "hi", attach="radar.png").events,
    "React": lambda sim, post: sim.react("bob", post),
    "Edit": lambda sim, post: sim.edit(post, "ho"),
    "Delete": lambda sim, post: sim.delete(post),
    "Redeliver": _redelivered,
}


def _objection(lab: BaseLab, tool: str) -> str:
    """Why the platform lacks a tool, if it does. A spare simulator is asked for its events."""
    sim = lab.platform.simulate()
    try:
        events = _TOOLS[tool](sim, sim.say("ada", "hi"))
    except UnsupportedError as error:
        return str(error).replace("subthreads", "threads under a message")
    except Exception:  # A bug in a simulator is shown, with its traceback, to whoever meets it.
        return ""
    return "" if events else f"{sim.platform} does not tell a bot about that"


def is_topic(post: Post) -> bool:
    """Was the bot never told of it, as of the root of a thread that was opened under a name?"""
    return not (post.events or post.author.is_bot)


def _thread(root: Post | None) -> Post | str | None:
    return root.text if root and is_topic(root) else root


def room_of(step: Step, sim: Simulator) -> Room | None:
    if step.action == "join":
        return sim.rooms.get(step.arguments["room"].removeprefix("#"))
    return next((post.room for post in (step.post, *step.answers) if post), None)
