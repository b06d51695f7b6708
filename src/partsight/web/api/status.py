"""The station's health, status and queue, and the browser's session."""

from typing import Annotated

from fastapi import APIRouter, Form, Query

from partsight.files.cad.suffixes import CAD_SUFFIXES
from partsight.files.scans.loader import SCAN_SUFFIXES
from partsight.web.app_state import StateDependency
from partsight.web.responses import AsciiJsonResponse, make_error_response
from partsight.web.schemas import describe_response
from partsight.web.security_middleware import SESSION_COOKIE
from partsight.web.workers import REQUEST_ID_HEADER

router = APIRouter(tags=["station"])

SESSION_MAX_AGE_S = 30 * 24 * 3600  # An operator signs a tablet in once a month.
_DEMO_PART_NAMES = {"bracket", "bracket-left", "bolt-8x35"}  # They identify the demo's catalogue.


@router.get("/health")
async def get_health(state: StateDependency) -> AsciiJsonResponse:
    """Return 200 once the station is ready, and 503 during warm-up. It needs no token."""
    if state.is_ready:
        return AsciiJsonResponse({"status": "ready"})
    return make_error_response(503, "The station is warming up; retry in a moment.", {"Retry-After": "1"})


@router.get("/status")
def get_status(state: StateDependency) -> AsciiJsonResponse:
    """Return the catalogue's size, each receiver's backlog, and the upload limit and formats."""
    snapshot = state.services.get_snapshot()
    parts = snapshot.parts
    return AsciiJsonResponse(
        {
            "ready": state.is_ready,
            "parts": len(parts),
            "generation": snapshot.generation,
            "registered": state.services.registry.count_payloads(),
            "demo": parts.keys() >= _DEMO_PART_NAMES,
            "receivers": state.dispatcher.get_backlog(),
            "has_token": state.policy.token is not None,
            "max_upload_mb": state.policy.max_upload_mb,
            "scan_suffixes": sorted(SCAN_SUFFIXES),
            "cad_suffixes": sorted(CAD_SUFFIXES),
        }
    )


@router.get("/queue", responses=describe_response(length=int, max_length=int, position=int | None))
async def get_queue(
    state: StateDependency,
    request: Annotated[str | None, Query(description=f"A job's `{REQUEST_ID_HEADER}` header.")] = None,
) -> AsciiJsonResponse:
    """Return the number of waiting jobs, and the `position` of `request`: from 1, or 0 once it runs."""
    queue = state.job_pool.semaphore
    position = None if request is None else queue.get_position(request)
    return AsciiJsonResponse(
        {"length": queue.queue_length, "max_length": queue.max_queue_length, "position": position}
    )


@router.delete("/session")
async def delete_session() -> AsciiJsonResponse:
    """Delete this browser's session cookie."""
    response = AsciiJsonResponse({"status": "signed out"})
    response.delete_cookie(SESSION_COOKIE, httponly=True, samesite="strict")
    return response


@router.post("/session")
async def create_session(state: StateDependency, token: Annotated[str, Form()]) -> AsciiJsonResponse:
    """Exchange `token` for a session cookie, which a browser also sends with image requests."""
    policy = state.policy
    if not policy.accepts_token(token.strip()):
        return make_error_response(401, "That is not this station's token; ask whoever started it.")
    response, secure = AsciiJsonResponse({"status": "signed in"}), policy.certificate_file is not None
    response.set_cookie(
        SESSION_COOKIE,
        policy.session_secret,
        SESSION_MAX_AGE_S,
        httponly=True,
        samesite="strict",
        secure=secure,
    )
    return response
