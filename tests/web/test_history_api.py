"""The routes for past results and for the register."""

import pytest


@pytest.fixture(scope="module")
def entry_url(demo_client, demo_original):
    """Return the URL of a failed inspection that has a photo."""
    files = {
        "file": ("Ölwanne.ply", (demo_original / "dented.ply").read_bytes()),
        "photo": ("photo.png", (demo_original / "photo.png").read_bytes()),
    }
    return f"/api/history/{demo_client.post('/api/inspect', files=files).headers['Partsight-Entries']}"


def test_entry_gives_files_report_and_view(demo_client, demo_original, entry_url):
    entry = demo_client.get(entry_url).json()
    filters = {"search": "ölWANNE", "outcome": "fail", "part": "bracket", "since": "2020-01-01"}
    assert entry in demo_client.get("/api/history", params=filters).json()["entries"]
    assert entry["reason"][:20] in demo_client.get("/api/history.csv", params=filters).text
    download = demo_client.get(f"{entry_url}/files/0")
    assert download.content == (demo_original / "dented.ply").read_bytes()
    assert download.headers["Content-Disposition"] == "attachment; filename*=UTF-8''%C3%96lwanne.ply"
    report = demo_client.get(f"{entry_url}/report")
    assert f'filename="{entry["serial"]}-' in report.headers["Content-Disposition"]
    view = demo_client.get(f"{entry_url}/view").json()
    assert view["scene"]["faults"] and view["box"] and view["picture"].startswith("data:image/")
    for url in (f"{entry_url}/files/2", "/api/history/absent/report", "/api/history.csv?until=never"):
        assert demo_client.get(url).status_code == 400


def test_repeated_inspection_and_decisions_form_timeline(demo_client, entry_url):
    repeat = demo_client.post(f"{entry_url}/inspect", data={"tolerance": 3, "view": True}).json()
    assert (repeat["verdict"], bool(repeat["view"]["scene"])) == ("pass", True)
    entry = demo_client.post(f"{entry_url}/decision", data={"reject": True, "operator": "Ada"}).json()
    withdrawal_url = f"{entry_url}/decisions/{entry['decisions'][0]['id']}/withdraw"
    assert demo_client.post(withdrawal_url, data={"operator": "Ben"}).json()["operator_decision"] is None
    events = demo_client.get("/api/timeline", params={"serial": repeat["serial"]}).json()["events"]
    assert [(event["kind"], event["operator"]) for event in events[-3:]] == [
        ("inspect", None),
        ("rejected", "Ada"),
        ("withdrawn", "Ben"),
    ]
    assert demo_client.post(f"{entry_url}/serial", data={"serial": "1"}).status_code == 400
    assert demo_client.post("/api/evidence/prune").status_code == 400
    assert demo_client.get("/api/evidence").json()["file_count"] >= 4


def test_misspelt_register_part_is_reported_and_removed(demo_client):
    demo_client.post("/api/register", files={"file": ("r.csv", b"payload,part\nX1,braket\nX2,braket\n")})
    parts = {part["part"]: part for part in demo_client.get("/api/register").json()["parts"]}
    assert (parts["braket"]["count"], parts["braket"]["has_cad"], parts["bracket"]["has_cad"]) == (
        2,
        False,
        True,
    )
    assert parts["braket"]["similar_names"][0] == "bracket"
    assert demo_client.get("/api/register/lookup", params={"payload": "X1 "}).json()["part"] == "braket"
    assert demo_client.delete("/api/register", params={"part": "braket"}).json()["forgotten"] == 2
    assert demo_client.get("/api/register/lookup", params={"payload": "X1"}).json()["part"] is None
