"""`Inbound.send`: a message to a session's last route, with no event to answer."""

from dataclasses import dataclass
from uuid import uuid4

from kernel.admission import Admission
from kernel.context import Context, build_context
from kernel.delivery.contract import Payload
from kernel.delivery.dispatcher import Dispatcher
from kernel.errors import ContractError
from kernel.facts import Facts, Message, Route, Sender
from kernel.keys import claim_key
from kernel.order import Dedupe, Queues
from kernel.result import Result
from kernel.sessions import Session, Sessions

UNPROMPTED = Admission.dispatch("unprompted")


@dataclass
class Unprompted:
    """Sends to one session keep their order. They wait for no turn, so an agent may make one."""

    sessions: Sessions
    dedupe: Dedupe
    queues: Queues

    async def send(
        self, dispatcher: Dispatcher, session_key: str, said: str | Payload, key: str | None
    ) -> Result:
        if not isinstance(said, str | Payload):
            raise ContractError("send() takes text or a Payload")
        result = dispatcher.result
        id = f"send {session_key} {key or uuid4().hex}"
        claim = claim_key(result.channel, result.account, id)
        with self.queues.join("unprompted", session_key) as place:
            await place.wait()
            context = _context(await self.sessions.get(session_key), session_key, id, result)
            result.facts = result.context = context
            if not await self.dedupe.claim(claim):
                result.end("dispatch", Admission.drop("duplicate"))
                return result
            result.admission = UNPROMPTED
            try:
                await dispatcher.open_outbox(context)
                await dispatcher.run(context, lambda _: said)
            except BaseException as error:
                result.fail("dispatch", error)
                result.retryable = dispatcher.can_repeat
            await self._settle(dispatcher, claim)
        return result.or_raise()

    async def _settle(self, dispatcher: Dispatcher, claim: str) -> None:
        if dispatcher.result.retryable:
            return self.dedupe.release([claim])
        try:
            await self.dedupe.mark_done([claim])
            if dispatcher.outbox:
                await dispatcher.outbox.close(wait=True)
        except Exception as error:
            dispatcher.result.fail("finalize", error)
        return None


def _context(session: Session | None, key: str, id: str, result: Result) -> Context:
    """What hooks and the adapter are told. Its sender is whoever last wrote on that route."""
    last = session and session.last_route
    if not (session and last):
        raise LookupError(f"nobody has written in session {key!r}; use a result.session_key")
    if (last.channel, last.account) != (result.channel, result.account):
        raise LookupError(
            f"that session was last on {last.channel}:{last.account}; use its adapter"
        )
    reply = last.reply
    if reply.mode == "reply":  # It answers nothing. In a thread, the anchor may be needed.
        reply = reply.replace(
            reply_to_id=None, reply_to_id_full=None, source_reply_delivery_mode=None
        )
    conversation = last.conversation or session.conversation
    facts = Facts(
        sender=Sender(id=last.sender_id or (conversation.route_peer or conversation).id),
        conversation=conversation,
        reply=reply,
        message=Message(raw_body="", body=""),
        route=Route(agent_id=session.agent_id, route_session_key=key),
        admission=UNPROMPTED,
        channel=last.channel,
        account=last.account,
        message_id=id,
    )
    return build_context(facts)
