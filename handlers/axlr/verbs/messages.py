"""Sending a message at any time, and taking one back."""

from axlr.core import messages
from axlr.core.content import Text
from axlr.core.values import new_id
from axlr.verbs.command import Command
from axlr.verbs.inputs import check_attachments
from axlr.verbs.turns import operation, send_prompt
from axlr_contract import models as api


async def send_message(command: Command, request: api.SendMessage) -> api.SentMessage:
    service, session = command.service, await command.session(request.session_id)
    service.agents.require(session.record.agent, command.caller)
    if resting := session.record.activity == "resting":
        await send_prompt(command, session, request.prompt, request.attachments)
        messages.report_delivery(session, message_id := new_id())
    else:
        agent = await service.agents.resolve(session.record)
        await service.require_spend_left(session.owner, agent.model)
        attached = await check_attachments(service.inspector, agent.model, request.attachments or ())
        service.composer.require_room(agent, request.prompt, attached.tokens)
        message_id = messages.enqueue(session, command.caller, [Text(request.prompt)], request.when, attached)
    return api.SentMessage(**dict(operation(session)), message_id=message_id, queued=not resting)


async def withdraw_message(command: Command, request: api.WithdrawMessage) -> None:
    messages.withdraw(await command.session(request.session_id), request.message_id)
