"""The routes."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp

from counterpoint.api.access import Access
from counterpoint.api.bodies import described_body
from counterpoint.api.errors import ApiError
from counterpoint.api.gate import Gate
from counterpoint.api.objectives import objective_routes
from counterpoint.api.openai.body import GenerationBody
from counterpoint.api.openai.chat import ChatBody, ChatPresenter
from counterpoint.api.openai.completions import CompletionBody, CompletionPresenter
from counterpoint.api.openai.exchange import GenerationResponse
from counterpoint.api.openai.presenter import Json, Presenter
from counterpoint.api.openai.responses import ResponsesPresenter
from counterpoint.api.openai.responses_body import ResponsesBody
from counterpoint.api.service import Service
from counterpoint.errors import quoted
from counterpoint.playground import build_page

_GENERATION_ROUTES: dict[str, tuple[type[GenerationBody], type[Presenter]]] = {
    "/v1/chat/completions": (ChatBody, ChatPresenter),
    "/v1/completions": (CompletionBody, CompletionPresenter),
    "/v1/responses": (ResponsesBody, ResponsesPresenter),
}
_EXPOSED_HEADERS = ["retry-after", "x-request-id"]


def _endpoint(
    service: Service, body_type: type[GenerationBody], presenter_type: type[Presenter]
) -> Callable[[], Awaitable[Response]]:
    async def generate() -> Response:
        return GenerationResponse(service, body_type, presenter_type)

    return generate


def create_app(service: Service) -> ASGIApp:
    settings = service.settings
    app = FastAPI(
        title="Counterpoint", version=version("counterpoint"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.add_middleware(Gate, access=Access(settings), refusals=service.metrics.failures)
    if settings.cors_origin:  # outside the gate, as a preflight carries no key
        everything = {"allow_methods": ["*"], "allow_headers": ["*"], "expose_headers": _EXPOSED_HEADERS}
        app.add_middleware(CORSMiddleware, allow_origins=settings.cors_origin, **everything)  # type: ignore[arg-type]

    @app.exception_handler(HTTPException)
    async def pass_to_gate(_request: Request, error: HTTPException) -> Response:
        raise error

    for path, (body_type, presenter_type) in _GENERATION_ROUTES.items():
        endpoint = _endpoint(service, body_type, presenter_type)
        app.post(path, name=path, openapi_extra=described_body(body_type))(endpoint)

    def model_card(name: str) -> Json:
        return {"id": name, "object": "model", "created": service.started, "owned_by": "counterpoint"}

    @app.get("/v1/models")
    async def list_models() -> Json:
        presets = service.registry.catalog.presets
        cards = [model_card(f"{settings.name}:{name}") | {"preference": weights} for name, weights in presets.items()]
        return {"object": "list", "data": [model_card(settings.name), *cards]}

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Json:
        for card in (await list_models())["data"]:
            if card["id"] == name:
                return dict(card)
        raise ApiError(404, f"The model {quoted(name, 200)} is not served here.", "model_not_found", "model")

    app.include_router(objective_routes(service))

    page = build_page(service.policy.default_steering)

    @app.get("/", include_in_schema=False)
    async def playground() -> Response:
        return HTMLResponse(page.html, headers=page.headers)

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> Json:
        return {"status": "alive"}

    @app.head("/ready", include_in_schema=False)
    @app.get("/ready")
    async def ready() -> Json:
        service.require_ready()
        return {"status": "ready"}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
