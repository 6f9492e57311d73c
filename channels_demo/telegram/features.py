"""What goes beyond one plain message: quotes, forwards, channels' copies and changing chat ids."""

from pydantic import BaseModel, Field

from channels_demo.telegram import wire
from channels_demo.telegram.content import Body
from channels_demo.toolkit.caches import shared_sender
from kernel import Admission, Excerpt, Sender, Supplemental

MAX_MIGRATIONS = 10_000
MAX_CHANNEL_POSTS = 200  # A copy follows its post at once, and the state is stored whole.
CHANNEL_COPY = Admission.drop(
    "channel_copy", detail="a channel's post and its copy get one turn", record_history=True
)


def sender_of(who: wire.User | wire.Chat, bot_id: str, signature: str | None = None) -> Sender:
    """A person, a bot, or a chat in whose name somebody wrote, and perhaps signed."""
    id = str(who.id)
    if isinstance(who, wire.Chat):
        name = ", ".join(filter(None, [signature, who.title]))
        return shared_sender(id=id, name=name or None, username=who.username)
    name = f"{who.first_name} {who.last_name}".strip()
    return shared_sender(
        id=id, name=name or None, username=who.username, is_bot=who.is_bot, is_self=id == bot_id
    )


def author_of(note: wire.Note, bot_id: str) -> Sender:
    """Beside a `sender_chat`, `from` is a stand-in bot that every anonymous admin shares."""
    return sender_of(note.sender_chat or note.user or note.chat, bot_id, note.author_signature)


def supplemental(note: wire.Note, bot_id: str, is_part: bool = False) -> Supplemental | None:
    """What a message quotes, and who first wrote it if it is a forward."""
    quote = _quote(note, bot_id)
    if origin := note.origin:
        # The parts of a whole can differ by a second, and merge only if their context is equal.
        when = None if is_part else origin.date * 1000
        forwarded = Excerpt(sender=_first_author(origin, bot_id), timestamp=when)
        return Supplemental(quote=quote, forwarded=forwarded)
    return Supplemental(quote=quote) if quote else None


def _first_author(origin: wire.Origin, bot_id: str) -> Sender:
    if who := origin.sender_user or origin.chat:
        return sender_of(who, bot_id, origin.author_signature)
    return Sender(id="hidden", name=origin.sender_user_name)  # They keep their account private.


def _quote(note: wire.Note, bot_id: str) -> Excerpt | None:
    source: wire.Note | wire.ExternalReply
    if note.external_reply:  # It is in another chat or topic.
        source = note.external_reply
        author = _first_author(source.origin, bot_id)
        date = source.origin.date
    elif note.replied_to:
        source = note.replied_to
        origin = source.origin  # A forward's words are not the forwarder's.
        author = _first_author(origin, bot_id) if origin else author_of(source, bot_id)
        date = source.date
    elif "reply_to_story" in note.rest:
        return Excerpt(unread=("a story",), sender_allowed=True)
    else:
        return None
    id = f"{source.chat.id}:{source.message_id}" if source.chat and source.message_id else None
    body = Body(id, source)
    if not body and isinstance(source, wire.Note) and wire.is_notice(source):
        return None
    chosen = note.quote or _chosen_item(note, source)
    text = Body(id, chosen).text if chosen else body.text
    return Excerpt(
        id=id,
        sender=author,
        body=text,
        media=tuple(body.media),
        timestamp=date * 1000,
        unread=tuple(body.unread) if text or body else ("the quoted message",),
    )


def _chosen_item(note: wire.Note, source: wire.Content) -> wire.Content | None:
    """One can reply to a single task of a checklist, or to a single option of a poll."""
    id = note.rest.get("reply_to_checklist_task_id") or note.rest.get("reply_to_poll_option_id")
    card = source.rest.get("checklist") or source.rest.get("poll")
    for item in wire.Card.read(card).items if id and card else ():
        if item.id == id:
            return wire.Content(text=item.text, entities=item.text_entities)
    return None


def _channel_post(note: wire.Note) -> str | None:
    """A key that a channel's post shares with its copy."""
    channel = note.chat if note.chat.type == "channel" else note.copied_from
    if not (channel and (origin := note.origin)):
        return note.id if channel else None
    if origin.chat and origin.chat.id == channel.id and origin.message_id:
        return f"{channel.id}:{origin.message_id}"
    # The post is itself a forward. Its copy then names the first author, and not the post.
    return f"{channel.id}:forward:{origin.date}"


class TelegramState(BaseModel):
    """What the adapter has learned, for a transport to keep across restarts."""

    old_ids: dict[str, str] = Field({}, description="A supergroup's id, and its id as a group.")
    channel_posts: dict[str, str] = Field({}, description="Who had each post's one turn.")

    def learn(self, note: wire.Note) -> None:
        """A group that becomes a supergroup gets a new id. Each of the two chats gets a notice."""
        if note.migrate_to_chat_id and note.chat.type == "group":
            self.note_migration(note.chat.id, note.migrate_to_chat_id)
        if note.migrate_from_chat_id and note.chat.type == "supergroup":
            self.note_migration(note.migrate_from_chat_id, note.chat.id)

    def note_migration(self, old: int | str, new: int | str) -> None:
        _put(self.old_ids, str(new), str(old), MAX_MIGRATIONS)

    def first_id(self, chat: wire.Chat) -> str:
        """A group keeps its first id, and with it its policy, session and history."""
        return self.old_ids.get(str(chat.id), str(chat.id))

    def take_turn(self, note: wire.Note) -> bool:
        """Telegram copies a channel's post into its linked group. False for the later one."""
        if post := _channel_post(note):
            # Two forwards can have one key, so only a message in the other chat is a twin.
            if not self.channel_posts.get(post, note.id).startswith(f"{note.chat.id}:"):
                return False
            _put(self.channel_posts, post, note.id, MAX_CHANNEL_POSTS)
        return True

    def give_turn_back(self, note: wire.Note) -> None:
        """The policy has dropped this message, and may yet want its twin answered."""
        if (post := _channel_post(note)) and self.channel_posts.get(post) == note.id:
            del self.channel_posts[post]

    def note_own_post(self, post: str) -> None:
        """The copy of the bot's own post does not say that the bot wrote it."""
        _put(self.channel_posts, post, post, MAX_CHANNEL_POSTS)


def _put(table: dict[str, str], key: str, value: str, limit: int) -> None:
    table[key] = value
    if len(table) > limit:
        del table[next(iter(table))]
