"""A policy's settings for single conversations, and how a conversation finds its own."""

from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field

from kernel.access import GroupPolicy
from kernel.extras.settings import AnyCase, Senders, Settings, SortedSet
from kernel.facts import Conversation


class Override(Settings):
    """Group settings for one conversation. Each that is left out comes from the policy."""

    groups: Annotated[GroupPolicy, AnyCase] | None = Field(None, description="Who may talk here.")
    group_allow_from: Senders | None = Field(None, description="The senders allowed here.")
    group_allow_roles: SortedSet | None = Field(None, description="The roles allowed here.")
    require_mention: bool | None = Field(None, description="Whether a mention is needed here.")

    def changes(self, groups: GroupPolicy) -> dict[str, Any]:
        """The settings to replace, in a policy that has `groups` for its other rooms."""
        changes = {name: new for name, new in self if new is not None}
        # A room with a list of its own is closed to others, even where other rooms are open.
        if groups == "open" and changes.keys() & {"group_allow_from", "group_allow_roles"}:
            changes.setdefault("groups", "allowlist")
        return changes


class Overrides(dict[str, Override]):
    """Read-only like the rest of a policy, because a change in place would not be checked."""

    def _refuse(self, *args: Any, **options: Any) -> Any:
        raise TypeError("a policy is frozen; write policy.replace(conversations=...)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return Overrides, (dict(self),)

    def find(self, channel: str, where: Conversation) -> Override | None:
        """A conversation's own entry. A thread follows the conversation that it is in."""
        keys = _keys_by_id(tuple(self), channel)
        ids = (*where.ids, where.parent_id)
        return next((self[keys[id]] for id in ids if id and id in keys), None)


@lru_cache
def _keys_by_id(keys: tuple[str, ...], channel: str) -> dict[str, str]:
    """The override's key for each id. An id that is all in one case matches a key in any case."""
    exact = {key.strip(): key for key in keys}
    for key in keys:  # A key that names the platform wins over a bare one.
        platform, _, id = key.strip().partition(":")
        if id and platform.lower() == channel.lower():
            exact[id] = key
    folded = {fold(id): key for id, key in exact.items() for fold in (str.lower, str.upper)}
    return folded | exact
