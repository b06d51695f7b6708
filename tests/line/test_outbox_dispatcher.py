import getpass
import json
import re
import shutil
import socket
import ssl
import subprocess
import uuid
from contextlib import contextmanager, suppress

import certifi
import httpx
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from partsight.catalogue.database import Database
from partsight.catalogue.outbox import Outbox
from partsight.errors import InputError
from partsight.jobs.result_recorder import ResultRecorder
from partsight.jobs.services import CatalogueServices
from partsight.line import outbox_dispatcher
from partsight.line.outbox_dispatcher import OutboxDispatcher
from partsight.line.publishers import (
    WebhookPublisher,
    _create_tls_context,
    create_publishers,
    parse_retry_after,
)
from tests.conftest import find_free_port, require_program
from tests.generators.line import run_webhook_server, wait_until


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch):
    monkeypatch.setattr(outbox_dispatcher, "MIN_RETRY_DELAY_S", 0.05)
    monkeypatch.setattr(outbox_dispatcher, "MAX_RETRY_DELAY_S", 0.2)


@pytest.fixture
def database(tmp_path):
    return Database(tmp_path / "parts.db")


def enqueue_results(dispatcher, *names):
    result_ids = [uuid.uuid4().hex for _ in names]
    for result_id, name in zip(result_ids, names, strict=True):
        dispatcher.enqueue_result(result_id, "read", {"file": name}, ())
        dispatcher.notify_commit()
    return result_ids


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def run_mosquitto(port, directory, allow_anonymous=True, settings=""):
    config = directory / "mosquitto.conf"
    # Started as root, Mosquitto would switch to a user who cannot read `directory`.
    config.write_text(
        f"user {getpass.getuser()}\nlistener {port} 127.0.0.1\n"
        f"allow_anonymous {str(allow_anonymous).lower()}\n"
        f"log_dest none\n{settings}\n"
    )
    with subprocess.Popen([require_program("mosquitto"), "-c", config]) as broker:
        try:
            wait_until(lambda: is_listening(port))
            yield
        finally:
            broker.terminate()


@contextmanager
def subscribe_to_topic(port, topic):
    messages, granted, client = [], [], Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda *call: messages.append(json.loads(call[2].payload))
    client.on_subscribe = lambda *_: granted.append(True)
    client.connect("127.0.0.1", port)
    client.subscribe(topic, qos=1)
    client.loop_start()
    wait_until(lambda: granted)
    yield messages
    client.disconnect()
    client.loop_stop()


def test_webhook_receives_results_in_order_with_their_ids(location):
    database = Database(location)
    with (
        run_webhook_server() as server,
        OutboxDispatcher(database, create_publishers(server.url, None)) as dispatcher,
    ):
        result_ids = enqueue_results(dispatcher, *map(str, range(60)))
    assert (
        [message["id"] for message in server.messages]
        == result_ids
        == [call["Idempotency-Key"] for call in server.calls]
    )
    assert (server.messages[7]["job"], server.messages[7]["file"]) == ("read", "7")
    assert Outbox(database).count_messages() == {}
    database.close()


def test_results_stay_queued_during_an_outage(database, caplog):
    port = find_free_port()
    with OutboxDispatcher(
        database, create_publishers(f"http://127.0.0.1:{port}/results", None)
    ) as dispatcher:
        result_ids = enqueue_results(dispatcher, "a", "b")
        assert wait_until(lambda: dispatcher.get_backlog()[0]["trouble"])
        assert dispatcher.get_backlog()[0]["waiting"] == 2
        with run_webhook_server(port) as server:
            wait_until(lambda: dispatcher.get_backlog()[0]["waiting"] == 0)
    assert [message["id"] for message in server.messages] == result_ids
    assert caplog.text.count("not accepting results") == 1


@pytest.mark.parametrize("status", [307, 401, 404, 500])
def test_only_a_2xx_status_counts_as_delivered(database, status):
    with (
        run_webhook_server(status=lambda _: status) as server,
        OutboxDispatcher(database, create_publishers(server.url, None)) as dispatcher,
    ):
        (result_id,) = enqueue_results(dispatcher, "a")
        wait_until(lambda: len(server.calls) >= 2)
    assert {call["Idempotency-Key"] for call in server.calls} == {result_id}
    assert Outbox(database).count_messages() == {server.url: 1}


@pytest.mark.parametrize("status", [403, 404, 413, 422, 500, 502, None])
def test_rejected_result_stays_queued_and_blocks_no_other(database, status):
    rejected_files = {"b"}
    with (
        run_webhook_server(
            status=lambda message: status if message["file"] in rejected_files else 200
        ) as server,
        OutboxDispatcher(database, create_publishers(server.url, None)) as dispatcher,
    ):
        enqueue_results(dispatcher, "a", "b", "c")
        wait_until(lambda: len(server.messages) == 2)
        rejected_files.clear()
        wait_until(lambda: len(server.messages) == 3)
    assert [message["file"] for message in server.messages] == ["a", "c", "b"]


def test_rolled_back_result_is_not_published(database):
    services = CatalogueServices(database.location)
    with (
        run_webhook_server() as server,
        OutboxDispatcher(services.database, create_publishers(server.url, None)) as dispatcher,
    ):
        recorder = ResultRecorder(services, dispatcher)
        with pytest.raises(ZeroDivisionError), recorder.open_transaction():
            recorder.publish_json("read", {"file": "rolled back"})
            raise ZeroDivisionError
        recorded = recorder.publish_json("read", {"file": "committed"})
    assert [(item["id"], item["file"]) for item in server.messages] == [(recorded.result_id, "committed")]


def test_results_for_another_address_are_logged_and_not_sent(database, caplog):
    Outbox(database).enqueue_message(["http://127.0.0.1:1/old"], "id", "{}")
    with run_webhook_server() as server, OutboxDispatcher(database, create_publishers(server.url, None)):
        pass
    assert server.calls == []
    assert "1 results are queued for http://127.0.0.1:1/old" in caplog.text


def test_results_reach_mqtt_after_an_outage_and_a_restart(database, tmp_path):
    port = find_free_port()
    with run_webhook_server() as server:
        publishers = create_publishers(server.url, f"mqtt://127.0.0.1:{port}/line/3")
        with OutboxDispatcher(database, publishers) as dispatcher:
            result_ids = enqueue_results(dispatcher, "a", "b")
        assert len(server.messages) == 2
        with run_mosquitto(port, tmp_path), subscribe_to_topic(port, "line/3") as messages:
            with OutboxDispatcher(database, publishers) as dispatcher:
                result_ids += enqueue_results(dispatcher, "c")
            wait_until(lambda: len(messages) == 3)
    assert (
        [message["id"] for message in messages]
        == [message["id"] for message in server.messages]
        == result_ids
    )


def test_broker_authentication_failure_is_reported(database, tmp_path):
    port = find_free_port()
    with (
        run_mosquitto(port, tmp_path, allow_anonymous=False),
        OutboxDispatcher(database, create_publishers(None, f"mqtt://127.0.0.1:{port}")) as dispatcher,
    ):
        enqueue_results(dispatcher, "a")
        assert "Not authorized" in wait_until(lambda: dispatcher.get_backlog()[0]["trouble"])
        assert dispatcher.get_backlog()[0]["waiting"] == 1


def test_many_rejected_results_block_neither_new_results_nor_each_other(database):
    rejected_files = set(map(str, range(25)))
    with (
        run_webhook_server(
            status=lambda message: 500 if message["file"] in rejected_files else 200
        ) as server,
        OutboxDispatcher(database, create_publishers(server.url, None)) as dispatcher,
    ):
        enqueue_results(dispatcher, *map(str, range(25)), "valid")
        wait_until(lambda: server.messages)
        rejected_files.remove("24")
        wait_until(lambda: len(server.messages) == 2)
        assert [message["file"] for message in server.messages] == ["valid", "24"]
        rejected_files.clear()
        wait_until(
            lambda: dispatcher.get_backlog() == [{"receiver": server.url, "waiting": 0, "trouble": None}]
        )
    assert len(server.messages) == 26


@pytest.mark.parametrize("status", [429, 500, 503])
def test_retry_after_delays_the_next_attempt(database, status):
    statuses = iter([status])
    with (
        run_webhook_server(status=lambda _: next(statuses, 200), headers=[("Retry-After", "1")]) as server,
        OutboxDispatcher(database, create_publishers(server.url, None)) as dispatcher,
    ):
        enqueue_results(dispatcher, "a")
        wait_until(lambda: server.messages)
    assert server.call_times[1] - server.call_times[0] >= 1


def test_shutdown_sends_nothing_before_retry_after(database):
    with (
        run_webhook_server(status=lambda _: 429, headers=[("Retry-After", "600")]) as server,
        OutboxDispatcher(database, create_publishers(server.url, None)) as dispatcher,
    ):
        enqueue_results(dispatcher, "a")
        wait_until(lambda: dispatcher.get_backlog()[0]["trouble"])
        enqueue_results(dispatcher, "b")
    assert (len(server.calls), Outbox(database).count_messages()) == (1, {server.url: 2})


@pytest.mark.parametrize(
    ("value", "expected_s"),
    [
        ("120", 120),
        ("1.5", 1.5),
        ("9" * 400, 3600),
        ("-5", 0),
        ("soon", 0),
        ("", 0),
        ("Wed, 21 Oct 2015 07:28:30 GMT", 30),
        ("Wed Oct 21 07:29:00 2015", 60),
        ("Wed, 21 Oct 2015 07:00:00 GMT", 0),
    ],
)
def test_retry_after_is_a_count_or_a_date_on_the_server_clock(value, expected_s):
    headers = httpx.Headers({"Retry-After": value, "Date": "Wed, 21 Oct 2015 07:28:00 GMT"})
    assert parse_retry_after(headers) == expected_s


def test_results_denied_by_the_broker_acl_stay_queued_until_allowed(database, tmp_path):
    port, acl_path = find_free_port(), tmp_path / "acl"
    acl_path.write_text("topic read #\n")
    publishers = create_publishers(None, f"mqtt://127.0.0.1:{port}/line")
    with (
        run_mosquitto(port, tmp_path, settings=f"acl_file {acl_path}"),
        OutboxDispatcher(database, publishers) as dispatcher,
    ):
        result_ids = enqueue_results(dispatcher, "a", "b", "c")
        assert "Not authorized" in wait_until(lambda: dispatcher.get_backlog()[0]["trouble"])
        assert dispatcher.get_backlog()[0]["waiting"] == 3
    with (
        run_mosquitto(port, tmp_path),
        subscribe_to_topic(port, "line") as messages,
        OutboxDispatcher(database, publishers),
    ):
        wait_until(lambda: len(messages) == 3)
    assert [message["id"] for message in messages] == result_ids


@pytest.mark.parametrize("setting", ["max_packet_size 1000", "message_size_limit 1000"])
def test_oversize_mqtt_result_stays_queued_and_blocks_no_other(database, tmp_path, setting):
    port, oversize = find_free_port(), "x" * 2000
    publishers = create_publishers(None, f"mqtt://127.0.0.1:{port}/line")
    with (
        run_mosquitto(port, tmp_path, settings=setting),
        subscribe_to_topic(port, "line") as messages,
        OutboxDispatcher(database, publishers) as dispatcher,
    ):
        enqueue_results(dispatcher, "a", oversize, "c")
        wait_until(lambda: len(messages) == 2 and dispatcher.get_backlog()[0]["waiting"] == 1)
        assert re.search("exceeds|oversize|too large", dispatcher.get_backlog()[0]["trouble"])
    assert [message["file"] for message in messages] == ["a", "c"]
    with (
        run_mosquitto(port, tmp_path),
        subscribe_to_topic(port, "line") as messages,
        OutboxDispatcher(database, publishers),
    ):
        assert wait_until(lambda: messages)[0]["file"] == oversize


@pytest.mark.parametrize("is_trusted", [True, False])
def test_tls_endpoints_are_verified_against_the_system_store(database, tmp_path, monkeypatch, is_trusted):
    openssl, port = require_program("openssl"), find_free_port()
    certificate, key, store = tmp_path / "server.pem", tmp_path / "server.key", tmp_path / "store"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    outputs = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([openssl, *request.split(), *outputs], check=True, capture_output=True)
    store.mkdir()
    if is_trusted:
        shutil.copy(certificate, store)
        subprocess.run([openssl, "rehash", store], check=True)
    # OpenSSL's default directory replaces the system's. Given both variables, httpx reads only the file.
    monkeypatch.setenv("SSL_CERT_FILE", certifi.where())
    monkeypatch.setenv("SSL_CERT_DIR", str(store))
    _create_tls_context.cache_clear()
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(certificate, key)
    with (
        run_webhook_server(tls_context=server_context) as server,
        run_mosquitto(port, tmp_path, settings=f"certfile {certificate}\nkeyfile {key}"),
        OutboxDispatcher(database, create_publishers(server.url, f"mqtts://127.0.0.1:{port}")) as dispatcher,
    ):
        enqueue_results(dispatcher, "a")
        wait_until(lambda: all(row["trouble"] or not row["waiting"] for row in dispatcher.get_backlog()))
        for row in dispatcher.get_backlog():
            assert row["waiting"] == 0 if is_trusted else "CERTIFICATE_VERIFY_FAILED" in row["trouble"]


def test_publisher_name_omits_url_secrets():
    name = WebhookPublisher("https://line:hunter2@127.0.0.1/in?key=sesame").name
    assert name.startswith("https://127.0.0.1/in?")
    assert "hunter2" not in name and "sesame" not in name


@pytest.mark.parametrize(
    ("webhook_url", "mqtt_url"),
    [
        ("127.0.0.1:9000", None),
        ("ftp://127.0.0.1/", None),
        ("http://127.0.0.1:port/", None),
        (None, "127.0.0.1"),
        (None, "mqtt://127.0.0.1/line/#"),
    ],
)
def test_malformed_url_is_rejected_on_creation(webhook_url, mqtt_url):
    with pytest.raises(InputError, match=r"malformed|wildcard"):
        create_publishers(webhook_url, mqtt_url)
