"""The base of every simulator. It keeps the scene; a subclass speaks the platform's wire format.

Two methods are enough to start: `message_events` and `answer`. Ids and time are the same on every
run.
"""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any, ClassVar, Literal, get_args

from channels_demo.toolkit.clock import SimClock
from channels_demo.toolkit.scene import Call, Effect, File, Json, Person, Post, Room
from kernel import Clock, ContractError, NotDispatchedError
from kernel.extras.safe_text import did_you_mean

Feature = Literal[
    "threads",  # Named threads or topics inside a room.
    "subthreads",  # Any message can become a thread's root.
    "replies",
    "forwards",
    "files",
    "albums",  # Several files can be sent as one message.
    "bots",  # Events say when their sender is a bot.
    "echoes",  # The bot's own posts come back as events.
    "broadcasts",  # There is a way to notify a whole room.
    "typing",  # The simulator calls `show_typing` when the bot is shown typing.
    "thread_typing",  # It is shown in one thread, and not in the whole room.
    "whole_events",  # A message can be judged from its events alone, even if every look-up fails.
    "code",  # A name between backticks is code, and notifies nobody.
    "redelivery",  # Events have ids, so a repeat can be told from the same words said twice.
]
Failure = Literal[
    "rate_limit",  # Refused, with a time to wait.
    "refused",  # Refused for good.
    "unreachable",  # The request never left.
    "timeout",  # The request arrived, and its answer did not.
]
# A fault sweep leaves these out.
RareFailure = Literal[
    "lost",  # A timeout too, but the request did not arrive.
    "server_error",  # The request was carried out, and the answer says that something went wrong.
    "unauthorized",  # The platform refuses the bot's token, which may be mended.
]

CAST = {"ada": "Ada", "bob": "Bob", "eve": "Eve", "hal": "Hal"}  # Hal is another bot.
ROOMS = ("general", "random")
EVERYONE = Person("everyone", "everyone", "everyone")

# Tasks can overlap, so one that wants to hear of only its own API calls sets this.
ON_CALL: ContextVar[Callable[[Call], None]] = ContextVar("on_call", default=lambda call: None)


class UnsupportedError(NotImplementedError):
    """This platform, or its simulator, cannot express that."""


class Simulator(ABC):
    """A workspace with a small cast. It makes native events and takes native API calls."""

    platform: str = "custom"
    features: ClassVar[frozenset[Feature]] = frozenset({"redelivery"})
    limit: ClassVar[int | None] = None  # Roughly the longest message, in characters.

    def __init__(
        self,
        *,
        bot_id: str | None = None,
        bot_name: str | None = None,
        clock: Clock | None = None,
        accept_any: bool = False,
    ) -> None:
        """With `accept_any`, rooms and messages that a call names are taken to exist."""
        for feature in set(self.features) - set(get_args(Feature)):
            if hint := did_you_mean(feature, get_args(Feature)):  # Its checks would not run.
                raise ContractError(f"a simulator has no feature {feature!r}{hint}")
        self.clock = clock or SimClock()
        self.accept_any = accept_any
        self.serial = count(1)
        name = bot_name or "bot"
        self.bot = Person(name, bot_id or self.person_id("bot", 0), name, is_bot=True)
        self.people = {"bot": self.bot}
        self.rooms: dict[str, Room] = {}
        self.posts: dict[tuple[str, str], Post] = {}  # By room id and message id, oldest first.
        self.calls: list[Call] = []
        self.echoes: list[Any] = []  # Events about the bot's own posts, not yet taken.
        self.latency = 0.0  # Seconds that a call takes to arrive, and its answer to come back.
        self.typing_until: dict[tuple[Room, Post | None], float] = {}  # By room and thread.
        self._threads: dict[tuple[str, str], Post] = {}
        self._script: deque[tuple[str, float] | None] = deque()
        self._script_for_others: deque[tuple[str, float] | None] = deque()
        self._throttled_until: dict[str | None, float] = {}
        self._effects: list[Effect] = []  # Of the call that is being answered.
        for name, display_name in CAST.items():
            self.add_person(name, display_name, is_bot=name == "hal")
        for name in ROOMS:
            self.add_room(name)

    # What a platform supplies.

    @abstractmethod
    def message_events(self, post: Post) -> list[Any]:
        """The native events that tell the bot of a message."""

    @abstractmethod
    def answer(self, method: str, body: Json) -> Json:
        """Carry out an API call, with `publish` and `revise`, or refuse it as the service would."""

    def edit_events(self, post: Post, old_text: str) -> list[Any]:
        raise UnsupportedError(f"the {self.platform} simulator has no edits")

    def deletion_events(self, post: Post) -> list[Any]:
        raise UnsupportedError(f"the {self.platform} simulator has no deletions")

    def reaction_events(self, post: Post, who: Person, emoji: str) -> list[Any]:
        raise UnsupportedError(f"the {self.platform} simulator has no reactions")

    def press_events(self, post: Post, who: Person, value: str) -> list[Any]:
        """Somebody presses the button of `post` that carries `value`."""
        raise UnsupportedError(f"the {self.platform} simulator has no buttons")

    def join_events(self, who: Person, room: Room) -> list[Any]:
        raise UnsupportedError(f"the {self.platform} simulator has no joins")

    def move(self, name: str) -> list[Any]:
        """Give a room a new id, as an upgrade does, and return the native events."""
        raise UnsupportedError(f"the {self.platform} simulator cannot move a room")

    def refusal(self, retry_after: float | None) -> Json:
        """The response to a send that is throttled or, with None, forbidden."""
        raise UnsupportedError(f"the {self.platform} simulator cannot refuse a send")

    def token_refusal(self) -> Json:
        """The response to a send when the platform does not accept the bot's token."""
        raise UnsupportedError(f"the {self.platform} simulator cannot refuse a token")

    def server_error(self) -> Json:
        """The response that leaves open whether a call was carried out, as HTTP 500 does."""
        raise UnsupportedError(f"the {self.platform} simulator has no server errors")

    def is_send(self, method: str) -> bool:
        """Does this call post, edit or delete a message?"""
        return True

    def target_of(self, method: str, body: Json) -> str | None:
        """The room that a send is for. A rate limit holds for that room alone."""
        return None

    def handle_of(self, file: File) -> str | None:
        """What a file's `Media.id` or `url` must be for the whole of it to be fetched."""
        return None

    def styles_of(self, post: Post) -> set[tuple[str, str]]:
        """What people see as bold, italic, code or a link in a post of the bot's, and its text."""
        return set()

    def person_id(self, name: str, number: int) -> str:
        return name

    def room_id(self, name: str, number: int, partner: Person | None) -> str:
        return name

    def post_id(self, room: Room) -> str:
        return str(next(self.serial))

    # What people do.

    def say(
        self,
        who: str,
        text: str = "",
        *,
        room: str | None = None,
        thread: str | Post | None = None,
        reply_to: Post | None = None,
        attach: str | Sequence[str] = (),
        forward_from: str | None = None,
    ) -> Post:
        """Post a message. `@bot`, `@ada` and `@everyone` become the platform's own mentions.

        `room` is "general" unless a thread or reply says otherwise; "dm" is the direct
        conversation with the bot. `thread` is a name, or a message to continue or start one at.
        """
        author = self.person(who)
        anchor = thread if isinstance(thread, Post) else reply_to
        place = anchor.room if anchor and not room else self.room(room or "general", author)
        if anchor and anchor.room is not place:
            raise ValueError(f"that message is in {anchor.room.name}, not in {place.name}")
        if place.partner and author not in (place.partner, self.bot):
            raise ValueError(f"{who} cannot post in {place.name}, which is private")
        wanted = {"threads": thread, "replies": reply_to, "files": attach, "forwards": forward_from}
        self.require(*(feature for feature, given in wanted.items() if given))
        root = self.thread(thread, place) if thread else reply_to and reply_to.thread
        names = [attach] if isinstance(attach, str) and attach else attach
        files = [File(name, f"{next(self.serial)}") for name in names]
        origin = self.person(forward_from) if forward_from else None
        post = self.add_post(
            place, author, text, thread=root, reply_to=reply_to, files=files, forwarded_from=origin
        )
        post.events = self.message_events(post)
        return post

    def edit(self, post: Post, text: str) -> list[Any]:
        """Change a message's text, and return the native events."""
        if post.deleted:
            raise ValueError("that message is deleted, so nobody can edit it")
        self.require("edits")
        old_text = post.text
        post.text = text
        post.edits += 1
        return self.edit_events(post, old_text)

    def delete(self, post: Post) -> list[Any]:
        """Remove a message as its author would, and return the native events."""
        if post.deleted:
            raise ValueError("that message is deleted already")
        events = self.deletion_events(post)
        post.deleted = True
        return events

    def react(self, who: str, post: Post, emoji: str = "👍") -> list[Any]:
        return self.reaction_events(post, self.person(who), emoji)

    def choose(self, who: str, post: Post, label: str) -> list[Any]:
        """Answer the bot's offer in `post`: press its button or, if it has none, type the label."""
        if post.buttons and label not in post.buttons:
            raise LookupError(f"no button says {label!r}; there are: {', '.join(post.buttons)}")
        if post.buttons:
            return self.press_events(post, self.person(who), post.buttons[label])
        return self.say(who, label, room=post.room.name, thread=post.thread and post).events

    def join(self, who: str, room: str = "general") -> list[Any]:
        person = self.person(who)
        return self.join_events(person, self.room(room, person))

    # The API, and its failures.

    def fail(
        self,
        how: Failure | RareFailure,
        *,
        after: int = 0,
        times: int = 1,
        retry_after: float = 3,
        sends: bool = True,
    ) -> None:
        """Let `after` more sends succeed, then make the next `times` fail.

        With `sends=False` it is the other calls that count and fail: look-ups, typing and uploads.
        """
        ways = get_args(Failure) + get_args(RareFailure)
        if how not in ways:
            raise ValueError(f"a call can fail by {', '.join(ways)}; not {how!r}")
        # A simulator that cannot give the response raises here, and not in the middle of a send.
        self._response_for(how, retry_after)
        script = self._script if sends else self._script_for_others
        script.extend([None] * after + [(how, retry_after)] * times)

    async def call(self, method: str, body: Json) -> Json:
        call = Call(method, body, self.clock.now())
        self.calls.append(call)
        ON_CALL.get()(call)
        await self._travel()
        response = self._serve(call)
        await self._travel()
        if call.failure == "unreachable":
            raise NotDispatchedError("could not connect")
        if response is None:
            raise TimeoutError("the platform did not answer")
        call.response = response
        return response

    async def _travel(self) -> None:
        if self.latency:
            await self.clock.sleep(self.latency)

    def _serve(self, call: Call) -> Json | None:
        """Carry out a call, unless a rate limit or a scripted failure is in the way."""
        self._effects = call.effects
        is_send = self.is_send(call.method)
        target = self.target_of(call.method, call.body) if is_send else None
        now = self.clock.now()
        if is_send and (left := self._throttled_until.get(target, 0) - now) > 0:
            call.failure = "too_soon"
            return self.refusal(left)
        script = self._script if is_send else self._script_for_others
        failure = script.popleft() if script else None
        if failure is None:
            return self.answer(call.method, call.body)
        call.failure, seconds = failure
        if call.failure in ("timeout", "server_error"):
            self.answer(call.method, call.body)
        elif call.failure == "rate_limit" and is_send:
            self._throttled_until[target] = now + seconds
        return self._response_for(call.failure, seconds)

    def _response_for(self, how: str, retry_after: float) -> Json | None:
        if how in ("rate_limit", "refused"):
            return self.refusal(retry_after if how == "rate_limit" else None)
        if how == "unauthorized":
            return self.token_refusal()
        return self.server_error() if how == "server_error" else None

    def publish(self, room: Room, text: str, **details: Any) -> Post:
        """Show a message from the bot. `text` is what people read; `details` are Post's fields."""
        post = self.add_post(room, self.bot, text, **details)
        self._effects.append(Effect("post", room, post.thread, post, text))
        if "echoes" in self.features:
            post.events = self.message_events(post)
            self.echoes += post.events
        return post

    def revise(self, post: Post, text: str) -> None:
        """Show an edit by the bot."""
        events = self.edit(post, text)
        self._effects.append(Effect("edit", post.room, post.thread, post, text))
        if "echoes" in self.features:
            self.echoes += events

    def withdraw(self, post: Post) -> None:
        """Show a deletion by the bot."""
        if "echoes" in self.features:
            self.echoes += self.deletion_events(post)
        post.deleted = True
        self._effects.append(Effect("delete", post.room, post.thread, post))

    def show_typing(
        self, room: Room, thread: Post | None = None, seconds: float = math.inf
    ) -> None:
        """Show the bot typing, until it expires. With 0 seconds, stop showing it."""
        self.typing_until[room, thread] = self.clock.now() + seconds
        if seconds:
            self._effects.append(Effect("typing", room, thread))

    def take_echoes(self) -> list[Any]:
        echoes = self.echoes
        self.echoes = []
        return echoes

    @property
    def sent(self) -> list[Post]:
        """The bot's messages that people can see, oldest first."""
        return [post for call in self.calls for post in call.posts if not post.deleted]

    # The scene.

    def add_person(self, name: str, display_name: str = "", *, is_bot: bool = False) -> Person:
        id = self.person_id(name, len(self.people))
        self.people[name] = Person(name, id, display_name or name.title(), is_bot)
        return self.people[name]

    def add_room(self, name: str, partner: Person | None = None) -> Room:
        self.rooms[name] = Room(name, self.room_id(name, len(self.rooms) + 1, partner), partner)
        return self.rooms[name]

    def add_post(self, room: Room, author: Person, text: str, id: str = "", **details: Any) -> Post:
        post = Post(id or self.post_id(room), room, author, text, self.clock.now(), **details)
        self.posts[room.id, post.id] = post
        return post

    def person(self, name: str) -> Person:
        if name not in self.people:
            hint = did_you_mean(name, self.people) or f" (the cast: {', '.join(self.people)})"
            raise LookupError(f"nobody is called {name!r}{hint}; add_person() adds somebody")
        return self.people[name]

    def room(self, name: str, who: Person | None = None) -> Room:
        if name == "dm" and who:
            return self.rooms.get(f"dm-{who.name}") or self.add_room(f"dm-{who.name}", who)
        if (name := name.removeprefix("#")) not in self.rooms:
            hint = did_you_mean(name, self.rooms) or f" (there are: dm, {', '.join(self.rooms)})"
            raise LookupError(f"no room is called {name!r}{hint}; add_room() adds one")
        return self.rooms[name]

    def thread(self, thread: str | Post, room: Room) -> Post:
        """A thread's root. A named thread is one that Bob opened before the bot was listening."""
        if isinstance(thread, Post):
            if not thread.thread:
                self.require("subthreads")
            return thread.thread or thread
        if (room.id, thread) not in self._threads:
            opener = room.partner or self.person("bob")
            self._threads[room.id, thread] = self.add_post(room, opener, thread)
        return self._threads[room.id, thread]

    def find_person(self, id: object) -> Person | None:
        """The person that an API call names."""
        return next((each for each in self.people.values() if each.id == str(id)), None)

    def find_room(self, id: object) -> Room | None:
        """The room that an API call names."""
        wanted = str(id)
        for room in self.rooms.values():
            if room.id == wanted:
                return room
        return Room(wanted, wanted) if self.accept_any and id else None

    def find_post(self, room: Room, id: object) -> Post | None:
        """The message that an API call names, unless it is deleted."""
        post = self.posts.get((room.id, str(id)))
        if post is None and self.accept_any and id:
            return Post(str(id), room, Person("someone", "someone", "Someone"), "", 0)
        return None if post and post.deleted else post

    def split_mentions(self, text: str) -> list[str | Person]:
        """A text as plain runs and the people that it names. A broadcast is EVERYONE."""
        known = self.people | ({"everyone": EVERYONE} if "broadcasts" in self.features else {})
        pieces = re.split(r"(?<![\w@/])(@\w+)", text)
        return [
            known.get(piece[1:], piece) if piece[0] == "@" else piece for piece in pieces if piece
        ]

    def require(self, *features: str) -> None:
        """Features by name, or those with a method: edits, deletions, reactions and joins."""
        for feature in features:
            method = f"{feature[:-1]}_events"
            inherited = getattr(Simulator, method, None)
            if feature not in self.features and getattr(type(self), method, None) is inherited:
                raise UnsupportedError(f"the {self.platform} simulator has no {feature}")
