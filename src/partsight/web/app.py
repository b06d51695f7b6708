"""The FastAPI application: the page and the API, behind the security middleware."""

import asyncio
import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from partsight.reports.viewer_scene import build_viewer_script
from partsight.web.api import camera, geons, history, jobs, marks, parts, plans, quality, replacement, status
from partsight.web.app_state import AppState
from partsight.web.responses import add_exception_handlers
from partsight.web.schemas import describe_json_body
from partsight.web.security_middleware import SecurityMiddleware

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_DESCRIPTION = (
    "Which part is this, and is it good? Each job returns its command's JSON object. "
    "A station that has a token needs `Authorization: Bearer TOKEN`."
)


def create_app(state: AppState) -> FastAPI:
    """Return the application for `state`, which it warms up at startup and closes at shutdown."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        warm_up = asyncio.create_task(state.warm_up_workers())
        yield
        warm_up.cancel()
        state.close()

    app = FastAPI(
        title="partsight",
        version=version("partsight"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,  # Both of these pages would load their scripts from the internet.
        redoc_url=None,
    )
    app.state.shared = state
    add_exception_handlers(app)
    error_response = {
        "description": "`error` states the cause and the remedy.",
        **describe_json_body(error=str),
    }
    for module in (marks, jobs, camera, geons, parts, plans, history, quality, replacement, status):
        app.include_router(module.router, prefix="/api", responses={"4XX": error_response})
    _add_page_routes(app)
    app.add_middleware(SecurityMiddleware, state.policy)
    return app


def _add_page_routes(app: FastAPI) -> None:
    """Add the routes of the page and its static files to `app`."""

    @app.get("/", include_in_schema=False)
    async def get_page() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.get("/static/viewer.js", include_in_schema=False)
    async def get_viewer_script() -> Response:
        return Response(build_viewer_script(), media_type="text/javascript")

    # The Windows registry may map .js to text/plain, which browsers refuse to run.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
