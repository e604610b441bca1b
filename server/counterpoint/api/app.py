"""The routes."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from counterpoint.api.chat import ChatBody, ChatPresenter
from counterpoint.api.errors import ApiError
from counterpoint.api.gate import Gate
from counterpoint.api.generation import GenerationResponse
from counterpoint.api.presenter import Json
from counterpoint.api.service import Service
from counterpoint.errors import quoted


def create_app(service: Service) -> ASGIApp:
    app = FastAPI(title="Counterpoint", version=version("counterpoint"), docs_url=None, redoc_url=None)
    app.add_middleware(Gate, api_keys=service.settings.api_key)

    @app.exception_handler(HTTPException)
    async def pass_to_gate(_request: Request, error: HTTPException) -> Response:
        raise error

    @app.post("/v1/chat/completions")
    async def chat_completions() -> Response:
        return GenerationResponse(service, ChatBody, ChatPresenter)

    def model_card(name: str) -> Json:
        return {"id": name, "object": "model", "created": service.started, "owned_by": "counterpoint"}

    @app.get("/v1/models")
    async def list_models() -> Json:
        return {"object": "list", "data": [model_card(service.settings.name)]}

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Json:
        if name != service.settings.name:
            raise ApiError(404, f"The model {quoted(name, 200)} is not served here.", "model_not_found", "model")
        return model_card(name)

    @app.get("/v1/objectives")
    async def list_objectives() -> Json:
        objectives = service.registry.objectives
        data = [
            {"id": name, "object": "objective", "description": each.description} for name, each in objectives.items()
        ]
        return {"object": "list", "data": data, "vector": service.settings.vector}

    @app.get("/v1/objectives/{name}")
    async def get_objective(name: str) -> Json:
        if name not in service.registry.objectives:
            raise ApiError(404, f"There is no objective {quoted(name)}.", "objective_not_found")
        return {"id": name, "object": "objective", **service.registry.objectives[name].model_dump()}

    @app.get("/health")
    async def health() -> Json:
        service.require_alive()
        return {"status": "alive"}

    @app.get("/ready")
    async def ready() -> Json:
        service.require_ready()
        return {"status": "ready"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
