"""What would have made a difference to an event that no policy can turn around."""

from kernel import Result

_BY_REASON = {
    "not_an_event": "The adapter's ingest returned None, as it should for a ping or an "
    "acknowledgement. If this is a message, have ingest return an Event for it.",
    "malformed": "The payload could not be read, so no policy saw it. If the platform really "
    "sends this, have ingest accept it, or return None to skip it on purpose.",
    "too_large": "The kernel refuses this before it asks the policy, and no setting raises the "
    "limit. A smaller event would go on to the gates.",
    "duplicate": "An event with this id was claimed in the last 24 hours. Only a new id would run: "
    "the same words in a new message would go on to the gates. If this is another message, and not "
    "a redelivery or a twin, have ingest build the id from both the room and the message.",
    "edit": "The same words in a new message would go on to the gates. To answer edits, have "
    "classify let them start a turn, and have ingest give each edit an id of its own.",
    "reaction": "A message would go on to the gates. To act on reactions without a turn, look for "
    "them in the adapter's finalize hook, which sees every result.",
    "self": "No setting lets the bot answer itself: it would never stop.",
    "backlog": "The same message, sent after the bot joined, would go on to the gates.",
    "merged": "It joined an earlier message's turn, and has that one's outcome.",
    "stopped": "Its sender or an operator sent /stop while its turn ran. The gates had let it in.",
    "deleted": "The gates let it in, and then it was deleted. The agent is not asked about what "
    "somebody has taken back.",
    "not_asked": "The choice was offered to somebody else. Only they can make it, or an operator "
    "who is named in approvers or, without that, in command_allow_from.",
    "already_chosen": "A choice counts once. The agent would have to offer it again.",
    "choice_expired": "The offer had run out. Payload(valid_for=...) says how long one stands.",
    "no_such_choice": "The button belongs to no offer that the bot made here, or a typed answer "
    "was edited into something else.",
    "queue_full": "The gates let it in, but its session was too busy. A redelivery would run once "
    "a waiting turn has ended. A quicker agent or a debounce keeps the queue short.",
}
_WHERE_TO_LOOK = {
    "malformed": "payload(result) shows it.",
    "merged": "That one is result.merged_into.",
    "error": "result.error has its traceback.",
}


def advice(result: Result) -> str:
    """Unlike a suggestion, this is not proved, which would need another adapter."""
    hint = _WHERE_TO_LOOK.get(result.admission.reason)
    # An outcome that a served bot has stored has no trace, and none of these things.
    return f"{_advice(result)} {hint}" if hint and result.trace else _advice(result)


def _advice(result: Result) -> str:
    if not result.is_decided:
        return "Fix the error first."
    if known := _BY_REASON.get(result.admission.reason):
        return known
    behind_gates = result.resolved and result.resolved.admission
    if result.gate and behind_gates and (known := _BY_REASON.get(behind_gates.reason)):
        return f"Letting the sender in would not be enough. {known}"
    if result.gate or result.admission.runs_agent:
        return "No change to the policy would alter this: access was decided outside it."
    decided = f"The adapter's {result.stage} hook decided this, so no policy would alter it."
    if result.stage == "classify":
        return f"{decided} With can_start_agent_turn=True it would go on to the gates."
    return decided
