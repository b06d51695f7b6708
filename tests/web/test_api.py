import csv
import io
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest
from PIL import Image

from partsight.errors import CatalogueError
from partsight.identification.families.symbols import LabelledSymbol, group_symbols_by_size
from partsight.identification.families.training import train_families
from partsight.line.publishers import create_publishers
from partsight.marks.writing import write_symbol
from partsight.web import tasks
from tests.generators.line import (
    WAIT_TIMEOUT_S,
    encode_frame,
    make_blank_frame,
    make_marked_frame,
    run_webhook_server,
    wait_until,
)

MARK_UPLOAD = ("mark.png", encode_frame(make_marked_frame("A-1")))


def post_file(client, path, file, **fields):
    """Post `file`, a (name, bytes) pair, to /api/`path`. Tuples among `fields` are files too."""
    files = {name: value for name, value in fields.items() if isinstance(value, tuple)}
    texts = {name: value for name, value in fields.items() if name not in files}
    return client.post(f"/api/{path}", files={"file": file, **files}, data=texts)


def validate_response(client, response):
    """Return the JSON of `response`, after validating it against its route's OpenAPI schema."""
    request = response.request
    path = re.sub(r"(?<=/history/)[^/]+", "{entry_id}", request.url.path)
    operation = client.get("/openapi.json").json()["paths"][path][request.method.lower()]
    schema = operation["responses"]["200" if response.is_success else "4XX"]["content"]["application/json"]
    jsonschema.validate(response.json(), schema["schema"])
    return response.json()


@pytest.fixture
def read_demo_file(demo_original):
    return lambda name: (name, (demo_original / name).read_bytes())


@pytest.mark.parametrize(
    ("job", "name"), [("read", "photo.png"), ("identify", "photo.png"), ("inspect", "dented.ply")]
)
def test_job_response_matches_command_json_and_openapi_schema(
    demo_client, demo_directory, command, read_demo_file, job, name
):
    body = validate_response(demo_client, post_file(demo_client, job, read_demo_file(name)))
    assert [body] == command(job, name, "--json").objects
    assert body["file"] == name


def test_recall_response_matches_command_json_and_openapi_schema(
    demo_client, demo_directory, command, read_demo_file
):
    body = validate_response(demo_client, post_file(demo_client, "recall", read_demo_file("tray.png")))
    assert [body] == command("geons", "tray.png", "--recall", "--json").objects
    limited = post_file(demo_client, "recall", read_demo_file("tray.png"), among="washer").json()
    assert [candidate["part"] for candidate in limited["candidates"]] == ["washer"]


def test_inspect_accepts_options_as_form_fields(demo_client, read_demo_file):
    body = post_file(
        demo_client, "inspect", read_demo_file("dented.ply"), photo=read_demo_file("photo.png"), tolerance="5"
    ).json()
    assert (body["part"], body["serial"], body["verdict"]) == ("bracket", "B00042", "pass")


def test_inspect_takes_several_files_only_with_merge(demo_client, read_demo_file):
    files, fields = [("file", read_demo_file("dented.ply"))] * 2, {"part": "bracket", "serial": "A7"}
    assert "merge" in demo_client.post("/api/inspect", files=files, data=fields).json()["error"]
    body = demo_client.post("/api/inspect", files=files, data={**fields, "merge": "true"}).json()
    assert (body["verdict"], body["serial"], len(body["setups"])) == ("fail", "A7", 2)


@pytest.mark.parametrize("among", ["washer\r\nplate\r\n", ("batch.txt", b"washer\nplate")])
def test_identify_accepts_batch_as_text_or_file(demo_client, among):
    assert post_file(demo_client, "identify", MARK_UPLOAD, among=among).json()["missing"] == [
        "washer",
        "plate",
    ]


@pytest.mark.parametrize(
    ("path", "file", "fields", "cause"),
    [
        ("read", ("a.png", b""), {}, "a.png is empty"),
        ("read", ("a.png", b"words"), {}, "a.png is not an image"),
        ("read", MARK_UPLOAD, {"count": "0"}, "whole number from 1"),
        ("read", MARK_UPLOAD, {"count": "two"}, "`count`"),
        ("identify", MARK_UPLOAD, {"mm_per_pixel": "nan"}, "mm_per_pixel"),
        ("identify", MARK_UPLOAD, {"families": ("f.json", b"{}")}, "f.json is not a file of families"),
        ("identify", ("a.step", b"ISO"), {}, "is CAD"),
        ("inspect", ("a.ply", b"words"), {}, "a.ply"),
        ("inspect", ("a.ply", b"words"), {"tolerance": "-1"}, "tolerance"),
        ("inspect", ("a.ply", b"words"), {"units": "furlong"}, "`units`"),
        ("inspect", ("a.ply", b"words"), {"photo": "photo.png"}, "opens no paths"),
        ("parts", ("a.docx", b"words"), {}, "a.docx"),
        ("register", ("a.csv", b"words"), {}, "payload and part"),
    ],
)
def test_invalid_input_returns_error_message(demo_client, path, file, fields, cause):
    response = post_file(demo_client, path, file, **fields)
    assert response.is_client_error
    assert re.search(cause, validate_response(demo_client, response)["error"])


def test_malformed_request_returns_error_message(demo_client):
    malformed_headers = {"Content-Type": "multipart/form-data; boundary=x"}
    for response, cause in [
        (demo_client.post("/api/read", content=MARK_UPLOAD[1]), "multipart/form-data"),
        (demo_client.post("/api/read", content=b"words", headers=malformed_headers), ""),
        (demo_client.get("/api/read"), "method"),
        (demo_client.get("/api/reed"), "no route"),
        (demo_client.get("/api/history/123"), "no entry"),
    ]:
        assert response.is_client_error
        assert cause in response.json()["error"]


def test_catalogue_error_returns_503(serve, monkeypatch):
    def raise_disk_full(_):
        raise CatalogueError("The disk is full.")

    client = serve()
    monkeypatch.setattr(client.state.catalogue.history, "record", raise_disk_full)
    response = post_file(client, "identify", MARK_UPLOAD)
    assert (response.status_code, response.json()) == (
        503,
        {"file": "mark.png", "error": "The disk is full."},
    )


def test_health_returns_503_during_warm_up(serve):
    client = serve()
    assert client.get("/api/health").status_code == 200
    client.state.is_ready = False
    assert client.get("/api/health").status_code == 503


def test_openapi_lists_routes_and_form_fields(demo_client):
    openapi = demo_client.get("/openapi.json").json()
    assert {f"/api/{path}" for path in ("read", "identify", "parts", "history")} <= set(openapi["paths"])
    form = openapi["paths"]["/api/inspect"]["post"]["requestBody"]["content"]["multipart/form-data"]
    fields = openapi["components"]["schemas"][form["schema"]["$ref"].rpartition("/")[2]]["properties"]
    assert {"file", "part", "photo", "tolerance", "units", "mm_per_pixel"} <= set(fields)


def test_parts_can_be_added_searched_previewed_and_removed(serve, read_demo_file):
    client = serve()
    assert post_file(client, "parts", ("M8 50%#?.stl", read_demo_file("cad/washer.stl")[1])).json()[
        "parts"
    ] == ["M8 50%#?"]
    assert post_file(client, "parts", ("plate.stl", read_demo_file("cad/plate.stl")[1]), units="cm").json()[
        "changed"
    ]
    listed = validate_response(client, client.get("/api/parts", params={"search": "PLA"}))
    (plate,) = listed["parts"]
    assert (listed["total"], plate["part"], max(plate["extent_mm"])) == (1, "plate", 600)
    name = {"name": "M8 50%#?"}
    thumbnail = client.get("/api/parts/picture", params=name)
    assert Image.open(io.BytesIO(thumbnail.content)).size == (320, 240)
    conditional_headers = {"If-None-Match": thumbnail.headers["ETag"]}
    assert client.get("/api/parts/picture", params=name, headers=conditional_headers).status_code == 304
    assert len(client.get("/api/parts/view", params=name).json()["scene"]["features"]) == 2
    assert "empty catalogue" in client.post("/api/demo").json()["error"]
    assert client.delete("/api/parts", params=name).is_success
    assert [part["part"] for part in client.get("/api/parts").json()["parts"]] == ["plate"]


def test_upload_replaces_unrelated_part_only_with_replace_and_can_be_restored(serve, read_demo_file):
    client, unrelated_file = serve(), ("washer.stl", read_demo_file("cad/plate.stl")[1])
    post_file(client, "parts", ("washer.stl", read_demo_file("cad/washer.stl")[1]))
    assert "would replace washer" in post_file(client, "parts", unrelated_file).json()["error"]
    assert validate_response(client, post_file(client, "parts", unrelated_file, replace="true"))[
        "revisions"
    ] == [2]
    assert client.post("/api/parts/restore", data={"name": "washer"}).json()["extent_mm"] == [2, 20, 20]
    listing = validate_response(client, client.get("/api/parts/revisions?name=washer"))
    assert [(row["revision"], row["current"]) for row in listing["revisions"]] == [(1, True), (2, False)]


def test_register_upload_accepts_encoding(serve):
    client, table = serve(), ("issued.csv", "payload,part\n1,Tür\n".encode("cp850"))
    assert post_file(client, "register", table, encoding="cp850").json()["added"] == 1
    assert client.state.services.registry.find_part("1") == "Tür"


def test_operator_decision_is_stored_separately_and_published(serve):
    with run_webhook_server() as hook:
        client = serve(publishers=create_publishers(hook.url, None))
        post_file(client, "register", ("issued.csv", b"payload,part\nZ-9,valve\n"))
        response = post_file(client, "identify", MARK_UPLOAD)
        decision_url = f"/api/history/{response.headers['Partsight-Entries']}/decision"
        assert client.post(decision_url).is_client_error
        assert client.post(decision_url, data={"part": "nonesuch"}).is_client_error
        entry = validate_response(client, client.post(decision_url, data={"part": "valve"}))
        assert (entry["outcome"], entry["part"], entry["operator_part"]) == ("unknown", None, "valve")
        wait_until(lambda: len(hook.messages) == 2)
    result, decided = hook.messages
    assert result["id"] == response.headers["Partsight-Id"]
    assert (decided["job"], decided["entries"], decided["operator_part"]) == (
        "decision",
        [entry["id"]],
        "valve",
    )


def test_result_is_in_outbox_before_response(serve):
    with run_webhook_server(status=lambda _: 503) as hook:
        client = serve(publishers=create_publishers(hook.url, None))
        post_file(client, "read", MARK_UPLOAD)
        post_file(client, "camera/look", MARK_UPLOAD)
        assert client.get("/api/status").json()["receivers"][0]["waiting"] == 1


def test_history_supports_search_paging_and_csv_export(serve):
    client = serve()
    for payload in ("A-1", "=2+3", "A-3"):
        post_file(client, "identify", ("mark.png", encode_frame(make_marked_frame(payload))))
    (newest,) = client.get("/api/history", params={"search": "a-", "limit": 1}).json()["entries"]
    (older,) = client.get("/api/history", params={"search": "a-", "before": newest["id"]}).json()["entries"]
    assert (newest["serial"], older["evidence"]["payload"]) == ("A-3", "A-1")
    table = client.get("/api/history.csv").content.decode("utf-8-sig")
    assert [row["serial"] for row in csv.DictReader(io.StringIO(table))] == ["A-3", "'=2+3", "A-1"]


def test_reads_succeed_while_other_pools_are_busy(serve, monkeypatch):
    client, busy, release = serve(), threading.Semaphore(0), threading.Event()

    def block_until_released(*_):
        busy.release()
        release.wait(WAIT_TIMEOUT_S)
        raise MemoryError

    monkeypatch.setattr(tasks, "inspect_upload", block_until_released)
    monkeypatch.setattr(tasks, "add_cad_upload", block_until_released)
    with ThreadPoolExecutor(50) as executor:
        jobs = [
            executor.submit(post_file, client, path, MARK_UPLOAD) for path in ["parts", *["inspect"] * 49]
        ]
        assert busy.acquire(timeout=WAIT_TIMEOUT_S) and busy.acquire(timeout=WAIT_TIMEOUT_S)
        assert post_file(client, "read", MARK_UPLOAD).json()["marks"][0]["text"] == "A-1"
        assert (
            post_file(client, "read", ("blank.png", encode_frame(make_blank_frame()))).json()["marks"] == []
        )
        assert not any(job.done() for job in jobs)
        release.set()
    assert all("memory" in job.result().json()["error"] for job in jobs)


def test_identify_names_worn_mark_from_uploaded_families(serve):
    client, prefix = serve(), "010952012345678821B"
    payloads = [f"{prefix}{7 * serial:05}" for serial in range(40)]
    symbols = [
        LabelledSymbol(text, "bracket", np.where(write_symbol(text), 1, -1).astype(np.int8))
        for text in payloads
    ]
    families = "families.json", train_families(group_symbols_by_size(symbols)).families.to_json().encode()
    post_file(client, "register", ("register.csv", b"payload,part\nOLD,bracket\n")).raise_for_status()
    modules = write_symbol(f"{prefix}00123")
    modules[7:-1, 6:-1] = False
    grey = np.kron(np.where(np.pad(modules, 8), 50, 200), np.ones((8, 8))).astype(np.uint8)

    def list_candidates(**fields):
        objects = post_file(client, "identify", ("worn.png", encode_frame(grey)), **fields).json()["objects"]
        return [record["candidates"][0]["part"] for record in objects if record["status"] != "unknown"]

    assert (list_candidates(), list_candidates(families=families)) == ([], ["bracket"])
