"""What a line says and whom it addresses."""

from channels_demo.irc.markup import strip_codes
from channels_demo.irc.wire import ACTION, ADDRESS, Network
from channels_demo.toolkit.mentions import without_address
from kernel import Message


def read_message(network: Network, nick: str, raw: str) -> Message:
    action = ACTION.match(raw)
    text = strip_codes(raw[action.end() :] if action else raw).strip()
    parts = network.mention().split(text)
    mentioned = len(parts) > 1
    cleaned = without_address(parts, bare=parts[1][0] != "@") if mentioned else text
    return Message(
        raw_body=text,
        body_for_agent=f"* {nick} {cleaned}".rstrip() if action else cleaned,
        command_body="" if action else cleaned,
        mentioned=mentioned,
        mentions_others=ADDRESS.match(cleaned) is not None,
    )
