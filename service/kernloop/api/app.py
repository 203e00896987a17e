"""The FastAPI application: every route, behind the access checks."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, get_args

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from kernloop.api import commands, events, history, identify, learning, loops, program
from kernloop.api.access import Access
from kernloop.api.metrics import exposition
from kernloop.api.routing import Route, TheEngine, problems
from kernloop.config import LoopConfig
from kernloop.engine.handle import Engine
from kernloop.names import AlarmName

DASHBOARD = Path(__file__).with_name("dashboard")

daemon = APIRouter(tags=["daemon"], route_class=Route, responses=problems(503))


class Health(BaseModel):
    status: Literal["ok"]
    storage: Literal["ok", "failed"] = Field(description="Control goes on if the disk fails.")


class StepPort(BaseModel):
    address: str = Field(description="As it is bound. Plants may reach it by another name.")
    needs_keys: bool


@daemon.get("/health", openapi_extra={"security": []})
async def health(engine: TheEngine) -> Health:
    """200 while the engine answers and the learner works. Needs no token."""
    if trouble := engine.trouble:
        raise HTTPException(503, trouble)
    return Health(status="ok", storage="failed" if engine.storage_alarm else "ok")


@daemon.get("/metrics", response_class=PlainTextResponse)
def metrics(engine: TheEngine) -> Response:
    """Every loop's indices, for Prometheus."""
    return Response(exposition(engine), media_type=CONTENT_TYPE_LATEST)


@daemon.get("/v1/step-port")
async def step_port(engine: TheEngine, request: Request) -> StepPort:
    """Where plants connect."""
    return StepPort(address=engine.address, needs_keys=request.app.state.needs_token)


@daemon.get("/v1/config-schema")
def config_schema() -> dict[str, Any]:
    """The JSON Schema of a loop's configuration."""
    return LoopConfig.model_json_schema()


@daemon.get("/", include_in_schema=False)
async def dashboard() -> FileResponse:
    return FileResponse(DASHBOARD / "index.html")


@daemon.get("/dashboard/alarms.js", include_in_schema=False)
async def alarm_names() -> Response:
    return Response(
        f"export default {json.dumps(get_args(AlarmName))};", media_type="text/javascript"
    )


class App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the token, which `Access` checks before FastAPI sees a request."""
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}] if self.state.needs_token else []
        return schema


def create_app(engine: Engine, token: str | None) -> FastAPI:
    app = App(
        title="kernloop",
        version=version("kernloop"),
        description="Configure and watch control loops. Plants step them over ZeroMQ.",
        docs_url=None,  # both pages load their scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
        responses=problems(401, 403),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.engine = engine
    app.state.needs_token = token is not None
    app.state.identification = identify.Progress()
    app.include_router(daemon)
    app.include_router(loops.collection)
    for routes in (loops, history, events, commands, program, learning, identify):
        app.include_router(routes.router)
    app.mount("/dashboard", StaticFiles(directory=DASHBOARD))
    app.add_middleware(Access, token=token)
    return app
