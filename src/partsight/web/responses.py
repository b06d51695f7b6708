"""JSON responses, and the handlers that convert exceptions to them."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from partsight.errors import CatalogueError, InputError
from partsight.jobs.result_recorder import RecordedResult

_MESSAGE_BY_STATUS = {
    404: "There is no route at this path; /openapi.json lists the routes.",
    405: "This route does not allow that method; /openapi.json lists its methods.",
}


class AsciiJsonResponse(JSONResponse):
    """JSON as the command line prints it: ASCII, so that a lone surrogate in a name can be encoded."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def make_result_response(
    recorded: RecordedResult[Any], preview: Mapping[str, Any] | None = None
) -> AsciiJsonResponse:
    """Return the response for the `recorded` result, with the page's `preview` under the key `view`.

    The ids go in headers, so that the same input gives the same body.
    """
    view_field = {} if preview is None else {"view": {**preview, "entries": recorded.entry_ids}}
    headers = {"Partsight-Id": recorded.result_id}
    if recorded.entry_ids:
        headers["Partsight-Entries"] = ",".join(recorded.entry_ids)
    return AsciiJsonResponse({**recorded.body, **view_field}, headers=headers)


def make_error_response(
    status_code: int, message: str, headers: Mapping[str, str] | None = None
) -> AsciiJsonResponse:
    """Return a response with `status_code` and the body {"error": `message`}."""
    return AsciiJsonResponse({"error": message}, status_code, headers)


def add_exception_handlers(app: FastAPI) -> None:
    """Make `app` convert every exception to a JSON object with the key `error`."""

    @app.exception_handler(InputError)
    async def handle_input_error(request: Request, error: InputError) -> AsciiJsonResponse:
        file_field = {"file": name} if (name := getattr(request.state, "file_name", None)) else {}
        status_code = 503 if isinstance(error, CatalogueError) else 400
        return AsciiJsonResponse({**file_field, "error": str(error)}, status_code)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> AsciiJsonResponse:
        return make_error_response(422, " ".join(map(_format_field_error, error.errors())))

    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> AsciiJsonResponse:
        message = _MESSAGE_BY_STATUS.get(error.status_code, error.detail)
        return make_error_response(error.status_code, message, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(_: Request, __: ClientDisconnect) -> AsciiJsonResponse:
        return make_error_response(400, "The upload was interrupted; send it again.")

    @app.exception_handler(Exception)
    async def handle_internal_error(_: Request, error: Exception) -> AsciiJsonResponse:
        message = f"Internal error in partsight ({type(error).__name__}); please report it."
        return make_error_response(500, message)


def _format_field_error(error: Mapping[str, Any]) -> str:
    """Return a sentence for pydantic's validation `error` that names the field."""
    field = error["loc"][-1]
    if error["type"] == "missing":
        return f"The field `{field}` is missing; send it{' as multipart/form-data' * (field == 'file')}."
    if "UploadFile" in error["msg"]:
        return f"The field `{field}` contains text; upload the file itself, since the station opens no paths."
    return f"The field `{field}` is invalid: {error['msg']}."
