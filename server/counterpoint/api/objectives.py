"""/v1/objectives"""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import model_validator

from counterpoint.api.bodies import described_body, read_body
from counterpoint.api.errors import ApiError
from counterpoint.api.openai.presenter import Json
from counterpoint.api.service import Service
from counterpoint.errors import RequestError, quoted
from counterpoint.objectives.files import Objective
from counterpoint.objectives.store import ObjectiveExistsError, check_name
from counterpoint.objectives.yaml_entries import ObjectiveFileError


class _ObjectiveBody(Objective):
    @model_validator(mode="before")
    @classmethod
    def _accept_what_get_returns(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if key not in ("id", "object") and value is not None}


def _described(name: str, objective: Objective) -> Json:
    return {"id": name, "object": "objective", **objective.model_dump()}


def objective_routes(service: Service) -> APIRouter:
    router, registry, settings = APIRouter(prefix="/v1/objectives"), service.registry, service.settings

    def require_admin(request: Request) -> None:
        if not settings.admin_key:
            raise ApiError(403, "Objectives cannot be changed here: the server has no --admin-key.", "admin_off")
        if not request.state.caller.is_admin:
            raise ApiError(403, "Changing objectives needs the admin key.", "admin_key_required")

    @router.get("")
    async def list_objectives() -> Json:
        objectives = registry.catalog.objectives.items()
        data = [{"id": name, "object": "objective", "description": each.description} for name, each in objectives]
        return {"object": "list", "data": data, "vector": settings.vector}

    @router.get("/{name}")
    async def get_objective(name: str) -> Json:
        if not (objective := registry.catalog.objectives.get(name)):
            raise ApiError(404, f"There is no objective {quoted(name)}.", "objective_not_found")
        return _described(name, objective)

    @router.put("/{name}", openapi_extra=described_body(Objective))
    async def put_objective(name: str, request: Request, response: Response) -> Json:
        require_admin(request)
        check_name(name)
        service.require_ready()
        parsed = _ObjectiveBody.model_validate_json(await read_body(request, settings.client_timeout))
        objective, overwrite = Objective(**dict(parsed)), request.headers.get("if-none-match") != "*"
        try:
            is_new = await asyncio.to_thread(registry.put, name, objective, overwrite)
        except ObjectiveExistsError:
            raise ApiError(412, f"'{name}' exists already.", "objective_exists") from None
        except ObjectiveFileError as error:
            raise ApiError(409, str(error), "cannot_write") from None
        response.status_code = 201 if is_new else 200
        return _described(name, objective)

    @router.delete("/{name}")
    async def delete_objective(name: str, request: Request) -> Json:
        require_admin(request)
        await get_objective(name)
        service.require_ready()
        if name in service.policy.needed:
            raise ApiError(409, f"Cannot remove '{name}': the server's settings weigh it.", "objective_in_use")
        try:
            await asyncio.to_thread(registry.remove, name)
        except (RequestError, ObjectiveFileError) as error:
            raise ApiError(409, str(error), "cannot_remove") from None
        return {"id": name, "object": "objective", "deleted": True}

    return router
