"""How a conversation looks in the playground: its rooms, its messages and the composer."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from channels_demo.lab.views import chat, look
from channels_demo.lab.views.look import Html, bdi, bold, div, muted, tag
from channels_demo.lab.widgets.conversation import Conversation, is_topic, room_of
from channels_demo.lab.widgets.elements import button, chip, copy_button, menu, row, toggle
from channels_demo.rig import Step
from channels_demo.toolkit.scene import Post
from channels_demo.why.text import kind_of, scrub, short

_AIMS = {"reply_to": "↩ Replying to", "thread": "In the thread", "edit": "✎ Editing"}
_DEEDS = {"edit": "edited", "delete": "deleted", "redeliver": "redelivered"}


class ChatPane:
    """One drawing of a conversation."""

    def __init__(self, talk: Conversation) -> None:
        self.talk = talk
        self.on = talk.owner.on
        self.sim = talk.lab.sim
        self.room = f"dm-{talk.person}" if talk.room == "dm" else talk.room
        # A topic's root is drawn with its thread, and Slack's notice of a join as that step.
        self.posts = [post for post in self.sim.posts.values() if not is_topic(post)]
        self.made_by: dict[Post, Step] = {}
        self.about: defaultdict[Post, list[Step]] = defaultdict(list)  # Edits, reactions and such.
        self.after: defaultdict[Post | None, list[Step]] = defaultdict(list)  # Joins, raw events.
        last = None
        for step in talk.lab.steps:
            self.made_by |= dict.fromkeys(step.answers, step)
            if step.post is None:
                room = room_of(step, self.sim)
                if room is None or room.name == self.room:
                    self.after[last].append(step)
            elif step.action != "say":
                self.about[step.post].append(step)
            else:
                self.made_by[step.post] = step
                if step.post.room.name == self.room and not step.post.thread:
                    last = step.post

    def render(self) -> Html:
        return look.join([self._rooms(), self._messages(), self._composer()])

    def _rooms(self) -> Html:
        talk = self.talk
        counts = Counter(post.room.name for post in self.posts)
        counts["dm"] = counts[f"dm-{talk.person}"]
        titles = {name: f"# {name}" for name, room in self.sim.rooms.items() if not room.partner}
        titles["dm"] = f"{self.sim.person(talk.person).display_name}'s DM"
        rooms = []
        for name, title in titles.items():
            words = look.join([short(title, 24), tag("small", counts[name] or "")])
            rooms.append(toggle(words, self.on(talk.enter, name), name == talk.room))
        return div(*rooms, class_="ck-tabs ck-rooms")

    def _messages(self) -> Html:
        posts = [post for post in self.posts if post.room.name == self.room]
        threads: dict[Post, list[Post]] = {}
        for post in posts[-self.talk.limit :]:
            replies = threads.setdefault(post.thread or post, [])
            if post.thread:
                replies.append(post)
        if earlier := len(posts[: -self.talk.limit]):
            more = self.on(self.talk.show_earlier)
            lines = [button(f"↑ {earlier:,} earlier", more, style="ck-more")]
        else:
            lines = [*map(self._event, self.after[None])]
        for root in sorted(threads, key=lambda root: root.time):
            lines.append(self._message(root))
            if replies := threads[root]:
                thread = map(self._message, replies)
                lines.append(div(*thread, class_="ck-thread", data_key=f"in {root.id}"))
            lines += map(self._event, self.after[root])
        empty = div(muted("Say something below, with and without @bot."), class_="ck-empty")
        follow = f"{self.sim.platform} {self.talk.moves}"
        return div(*lines or [empty], class_="ck-list ck-messages", data_follow=follow)

    def _event(self, step: Step) -> Html:
        words = muted(bdi(chat.deed(step)))
        verdict = chat.verdict(chat.outcome(step))
        return div(words, " ", verdict, **self._opens(step, "ck-item ck-event"))

    def _message(self, post: Post) -> Html:
        step = self.made_by.get(post)
        from_bot = post.author is self.sim.bot
        name = post.author.display_name
        title = [bold(bdi(short(name, 30)))]
        steps = self.about[post]
        if step and not from_bot:
            title.append(chat.verdict(chat.outcome(step)))
            steps = [step, *steps]
        elif is_topic(post):
            title.append(tag("small", muted("opened a thread")))
        lines = [row(*title), *self._content(post)]
        if marks := self.about[post]:
            lines.append(row(*map(self._mark, marks), style="ck-small"))
        lines += [self._at_work(each) for each in steps if each in self.talk.lab.running]
        tools = "" if post.deleted else div(*self._tools(post), class_="ck-tools")
        face = chat.avatar(name, from_bot=from_bot)
        opens = self._opens(step, "ck-item ck-message")
        return div(face, div(*lines), tools, data_key=post.id, **opens)

    def _content(self, post: Post) -> Iterator[Html]:
        if post.deleted:
            yield tag("i", muted("This message was deleted."))
            return
        yield from chat.origins(post)
        yield look.prose(scrub(post.text))
        for file in post.files:
            yield div(tag("span", "📎 ", bdi(scrub(file.name)), class_="ck-file"))
        if post.buttons:
            title = f"Press it as {self.talk.person}"
            choices = (button(b, self.on(self.talk.choose, post, b), title) for b in post.buttons)
            yield row(*choices, style="ck-choices")

    def _mark(self, step: Step) -> Html:
        """A reaction, an edit or the like, under the message that it was about."""
        given = step.arguments
        words = _DEEDS.get(step.action)
        words = words or f"{given.get('emoji') or given['label']} · {given['who'].title()}"
        result = chat.outcome(step)
        symbol = look.symbol(kind_of(result)) if result else "◌"
        title = scrub(result.summary) if result else "Under way"
        return tag("span", bdi(words), " ", symbol, title=title, **self._opens(step, "ck-mark"))

    def _at_work(self, step: Step) -> Html:
        stop = button("Stop", self.on(self.talk.stop, step), "Send /stop")
        return row(tag("span", "The bot is at work", class_="ck-working"), stop, style="ck-small")

    def _opens(self, step: Step | None, style: str) -> dict[str, str]:
        """The attributes of something that opens a step in the inspector."""
        if step is None:
            return {"class_": style}
        detail = self.talk.detail
        style += " ck-selected" * (step is detail.step)
        return {"class_": style, "data_on": self.on(detail.show, step), "tabindex": "0"}

    def _tools(self, post: Post) -> Iterator[Html]:
        talk = self.talk
        aim = partial(self.on, talk.aim_at, post)
        threads = "Topic" if post.thread or is_topic(post) else "Thread"
        yield self._tool("Reply", aim("reply_to"), "Quote it")
        yield self._tool("Thread", aim("thread"), "Write in its thread", like=threads)
        yield self._tool("React", self.on(talk.react, post), "React with 👍")
        if post.author is not self.sim.bot and post in self.made_by:
            yield self._tool("Edit", aim("edit"), "As its author")
            yield self._tool("Delete", self.on(talk.delete, post), "As its author")
            yield self._tool("Redeliver", self.on(talk.redeliver, post), "Send its events again")
        yield copy_button(scrub(post.text))

    def _tool(self, name: str, on: str, title: str, like: str = "") -> Html:
        """Where the platform cannot do that, the button is grey and says why."""
        if reason := self.talk.unavailable[like or name]:
            why = f"Not here: {reason}."
            return button(name, self.on(self.talk.owner.tell, why), why, "ck-unavailable")
        return button(name, on, title)

    def _composer(self) -> Html:
        talk = self.talk
        on = self.on
        cast = self.sim.people
        people = {name: short(cast[name].display_name, 20) for name in cast if name != "bot"}
        tools = [
            menu("Person", people, talk.person, on(talk.be), caption="As"),
            self._tool("Image", on(talk.toggle_attach), "Attach an image"),
            self._tool("Topic", on(talk.open_topic), "Write in a thread that is open"),
        ]
        if talk.aim:
            aim, post = talk.aim
            tools.append(chip(f"{_AIMS[aim]} “{short(chat.words(post), 24)}”", on(talk.cancel)))
        if talk.attach:
            tools.append(chip("📎 radar.png", on(talk.toggle_attach)))
        hint = "Message the bot" if talk.room == "dm" else "@bot will it rain on Friday?"
        text = tag("textarea", rows="1", placeholder=hint, aria_label="Message", dir="auto")
        form = tag("form", text, tag("button", "Send", class_="ck-primary"), data_on=on(talk.send))
        return div(row(*tools, style="ck-small"), form, class_="ck-composer", data_key="composer")
