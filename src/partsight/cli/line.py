"""`partsight line`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    JsonOption,
    MqttOption,
    WebhookOption,
)
from partsight.cli.output import ResultPrinter, format_notes, print_message
from partsight.cli.read import format_reading
from partsight.cli.read_flags import DEFAULT_READ_FLAGS, ReadFlags
from partsight.errors import InputError
from partsight.line.items.item_result import ItemResult, ItemStatus
from partsight.line.line_station import open_line
from partsight.line.triggered_reader import DEFAULT_TIMEOUT_MS, TriggeredReader, TriggerMode


def run_line(
    source: str,
    /,
    *,
    trigger: TriggerMode = "motion",
    timeout: float = DEFAULT_TIMEOUT_MS,
    station: str | None = None,
    read_flags: ReadFlags = DEFAULT_READ_FLAGS,
    tcp: str | None = None,
    tcp_auto_acknowledge: bool = False,
    opcua: str | None = None,
    opcua_user: str | None = None,
    opcua_password: Annotated[str | None, Parameter(env_var="PARTSIGHT_OPCUA_PASSWORD")] = None,
    opcua_certificate: Path | None = None,
    opcua_key: Path | None = None,
    webhook: WebhookOption = None,
    mqtt: MqttOption = None,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    json: JsonOption = False,
) -> int:
    """Give one result for each trigger or passing item, including those with no readable mark.

    Parameters
    ----------
    source
        A video file, `camera:N` or `genicam:SERIAL`.
    trigger
        What starts an item: its motion, the PLC's external trigger, or each frame.
    timeout
        Milliseconds after an external trigger for which the camera's frames are read.
    station
        The name that keys the counters and queued results. By default the machine's name and the source.
    tcp
        Serve the TCP protocol at PORT on loopback, or at HOST:PORT.
    tcp_auto_acknowledge
        Do not wait for ACK. A result that is sent as the connection breaks is then not sent again.
    opcua
        Serve OPC UA at PORT on loopback, or at HOST:PORT, which needs the next four options.
    opcua_user
        The user name that clients must give.
    opcua_password
        That user's password.
    opcua_certificate
        The server's certificate, as .pem or .der.
    opcua_key
        The certificate's private key.
    """
    if trigger == "external" and tcp is None and opcua is None:
        raise InputError("--trigger external needs a PLC interface; add --tcp or --opcua.")
    printer = ResultPrinter(json)
    with (
        ExitStack() as signal_handlers,
        open_line(
            source,
            catalogue,
            trigger=trigger,
            timeout_ms=timeout,
            station=station,
            tcp=tcp,
            tcp_auto_acknowledge=tcp_auto_acknowledge,
            opcua=opcua,
            opcua_user=opcua_user,
            opcua_password=opcua_password,
            opcua_certificate=opcua_certificate,
            opcua_key=opcua_key,
            webhook=webhook,
            mqtt=mqtt,
            **read_flags.get_arguments(),
        ) as reader,
    ):
        _stop_on_signals(reader, signal_handlers)
        print_message(f"Reading {source}; stop with Ctrl+C.")
        for result in reader:
            success = result.status is ItemStatus.READ and not result.repeated
            printer.print_result(result.as_dict() if json else {}, _format_result(result), success=success)
        totals = (f"{name.replace('_', '-')} {total}" for name, total in reader.counters.as_dict().items())
        printer.print_summary(f"Totals: {', '.join(totals)}")
    return printer.exit_status


def _stop_on_signals(reader: TriggeredReader, stack: ExitStack) -> None:
    """Make Ctrl+C and SIGTERM stop `reader` until `stack` exits, so that pending items get their results."""
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handler = signal.signal(signal_number, lambda *_: reader.stop())
            stack.callback(signal.signal, signal_number, previous_handler)


def _format_result(result: ItemResult) -> Iterator[str]:
    yield f"Item {result.sequence}: {result.status}{', repeated serial' if result.repeated else ''}"
    yield from format_notes(result.notes)
    yield from (f"  {line}" for line in format_reading(result.reading))
