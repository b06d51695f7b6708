"""Every request here goes to our own station on loopback; other names appear only as header text."""

import pytest

from partsight.errors import InputError
from partsight.web.access import AccessPolicy
from tests.web.test_api import MARK_UPLOAD, post_file

TOKEN = "a-token-for-the-tests"


@pytest.mark.parametrize(
    "host", ["shop.example", "127.0.0.1.shop.example", "shop.example@localhost", "192.0.2.7"]
)
def test_foreign_host_header_returns_403(demo_client, host):
    for path in ("/", "/api/health", "/api/history"):
        assert demo_client.get(path, headers={"Host": host}).status_code == 403


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST", "127.0.0.1:1", "[::1]:8000"])
def test_loopback_host_header_is_accepted(demo_client, host):
    assert demo_client.get("/api/parts", headers={"Host": host, "Origin": f"http://{host}"}).is_success


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://shop.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_cross_origin_request_returns_403(demo_client, headers):
    for method in ("GET", "DELETE", "OPTIONS"):
        response = demo_client.request(method, "/api/parts", params={"name": "plate"}, headers=headers)
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers
    assert "plate" in demo_client.state.catalogue.names


def test_cross_site_link_is_allowed_but_iframe_is_not(demo_client):
    link = demo_client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert "default-src 'self'" in link.headers["Content-Security-Policy"]
    assert link.is_success
    frame = demo_client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"})
    assert frame.status_code == 403


def test_token_is_required_except_for_health_and_session(serve):
    client, bearer = serve(token=TOKEN), {"Authorization": f"Bearer {TOKEN}"}
    paths = client.get("/openapi.json", headers=bearer).json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    for invalid_headers in ({}, {"Authorization": "Bearer guess"}, {"Cookie": "partsight-session="}):
        public_paths = {
            path
            for method, path in routes
            if client.request(method, path, headers=invalid_headers).status_code != 401
        }
        assert public_paths == {"/api/health", "/api/session"}
    assert client.get("/api/parts", headers=bearer).is_success


def test_session_cookie_is_http_only_and_same_site(serve):
    client = serve(token=TOKEN)
    assert client.post("/api/session", data={"token": "güess"}).status_code == 401
    cookie = client.post("/api/session", data={"token": TOKEN}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert client.get("/api/parts").is_success


@pytest.mark.parametrize(
    "options", [{"host": "0.0.0.0"}, {"host": ""}, {"host": "::"}, {"extra_host_names": ("cell-3",)}]
)
def test_remote_access_requires_well_formed_token(options):
    for token in (None, "", "short", "has spaces in it"):
        with pytest.raises(InputError, match="token"):
            AccessPolicy(token=token, **options)


def test_remote_policy_allows_only_ip_addresses_and_own_names():
    policy = AccessPolicy("0.0.0.0", TOKEN, ("Cell-3.example",))
    assert policy.allows_host("192.0.2.7:8000") and policy.allows_host("cell-3.example:8000")
    assert not policy.allows_host("shop.example:8000") and not policy.allows_host("")


def test_oversized_upload_returns_413_with_or_without_content_length(serve):
    client = serve(max_upload_mb=1)
    request = client.build_request("POST", "/api/read", files={"file": ("big.png", bytes(1_100_000))})
    chunked_request = {
        "content": iter([request.read()]),
        "headers": {"Content-Type": request.headers["Content-Type"]},
    }
    for response in (client.send(request), client.post("/api/read", **chunked_request)):
        assert response.status_code == 413
        assert "limit of 1 MB" in response.json()["error"]
    assert post_file(client, "read", MARK_UPLOAD).is_success


@pytest.mark.parametrize("name", ["../../washer.stl", "..\\..\\washer.stl", "{directory}/washer.stl"])
def test_upload_name_is_never_used_as_path(serve, tmp_path, demo_original, name):
    client, washer = serve(), (demo_original / "cad/washer.stl").read_bytes()
    body = post_file(client, "parts", (name.format(directory=tmp_path), washer)).json()
    assert (body["file"], body["parts"]) == ("washer.stl", ["washer"])
    assert {path.name.partition("-")[0] for path in tmp_path.iterdir()} == {"parts.db"}


def test_text_field_is_never_opened_as_file(demo_client, tmp_path):
    (tmp_path / "batch.txt").write_text("washer")
    response = post_file(demo_client, "identify", MARK_UPLOAD, among=str(tmp_path / "batch.txt"))
    assert "no part called" in response.json()["error"]


def test_static_route_serves_only_page_files(demo_client):
    assert demo_client.get("/static/js/main.js").headers["Content-Type"].startswith("text/javascript")
    assert demo_client.get("/static/%2e%2e/access.py").status_code == 404
