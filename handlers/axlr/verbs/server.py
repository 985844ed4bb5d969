"""The verbs about the server itself: probes, information, models and the audit log."""

from contextlib import suppress

from msgspec.structs import asdict

from axlr.core.calling import DEFAULT_AGENT
from axlr.core.errors import ApiError
from axlr.core.values import Json
from axlr.store import audit, health, schema
from axlr.store.damage import readable
from axlr.store.database import StorageError
from axlr.tools.types import Dependency
from axlr.verbs import cursors
from axlr.verbs.command import Command
from axlr.verbs.service import Service
from axlr.version import __version__
from axlr_contract import models as api


async def liveness(command: Command, request: api.Liveness) -> None:
    """Being answered is the proof."""


async def readiness(command: Command, request: api.Readiness) -> None:
    if command.service.stopping:
        raise ApiError("not_ready", "the server is stopping")
    if missing := [one.name for one in await _dependencies(command.service) if one.required and not one.ready]:
        raise ApiError("not_ready", f"not ready: {', '.join(missing)}")


async def get_info(command: Command, request: api.GetInfo) -> api.Info:
    service, caller = command.service, command.caller
    return api.Info.model_validate(
        {
            "version": __version__,
            "principal_id": caller.principal_id,
            "roles": sorted(caller.roles),
            "default_model": service.agents.definition(DEFAULT_AGENT).model,
            "distinct_approver": service.config.approvals.distinct_approver or None,
            "dependencies": await _dependencies(service) if caller.has("admin") else None,
            "sandbox": await service.agents.registry.commands.enforcement() if caller.has("admin") else None,
        }
    )


async def _dependencies(service: Service) -> list[Dependency]:
    try:
        await schema.is_current(service.database, has_schema=True)
        await health.require_writable(service.database)
        store = Dependency("store", True, True, "answers")
    except StorageError as error:
        store = Dependency("store", False, True, service.config.redact(str(error)))
    configured = service.catalogue.configured
    provider = Dependency("model_provider", configured, True, "configured" if configured else "none is configured")
    return [store, provider, *service.agents.registry.dependencies()]


async def list_models(command: Command, request: api.ListModels) -> api.ModelList:
    models, start = await command.service.catalogue.listing(), cursors.number(request.cursor)
    end = start + request.limit
    return api.ModelList.model_validate(
        {"models": models[start:end], "next_cursor": str(end) if models[end:] else None}
    )


async def unload_engine(command: Command, request: api.UnloadEngine) -> api.ActionResult:
    message = await command.service.actions.by_host("unload")
    if message is None:
        message = await command.service.catalogue.unload()
    if message is None:
        raise ApiError("not_implemented", "no provider has a local_engine")
    return api.ActionResult(message=message)


async def list_audit(command: Command, request: api.ListAudit) -> api.AuditList:
    database, after = command.service.database, cursors.number(request.cursor)
    with suppress(StorageError):  # a full disk still lets the chained records be read
        await audit.catch_up(command.service.store)
    links = await audit.page(database, after, request.limit + 1, request.call_id)
    page = links[: request.limit]
    records = readable(_audit_view, page)
    next_cursor = str(page[-1].position) if len(links) > len(page) else None
    return api.AuditList.model_validate({"records": records, "next_cursor": next_cursor})


def _audit_view(position: int, digest: str, record: bytes) -> Json:
    return asdict(audit.decode(position, record)) | {"position": position, "hash": digest}
