"""`partsight serve`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from partsight.cli.options import DEFAULT_CATALOGUE, CatalogueOption, MqttOption, WebhookOption
from partsight.cli.output import EXIT_SUCCESS
from partsight.line.listen_address import LOOPBACK
from partsight.line.publishers import create_publishers
from partsight.web.access import DEFAULT_MAX_UPLOAD_MB, AccessPolicy
from partsight.web.server import DEFAULT_PORT, run_station


def serve_station(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = DEFAULT_PORT,
    host: str = LOOPBACK,
    token: Annotated[str | None, Parameter(env_var="PARTSIGHT_TOKEN")] = None,
    name: list[str] | None = None,
    certificate: Path | None = None,
    key: Path | None = None,
    max_upload: Annotated[int, Parameter(validator=validators.Number(gte=1))] = DEFAULT_MAX_UPLOAD_MB,
    webhook: WebhookOption = None,
    mqtt: MqttOption = None,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
) -> int:
    """Start the station's page and HTTP API.

    Parameters
    ----------
    port
        0 selects a free port.
    host
        The address to listen on. Any but loopback needs a token.
    token
        The secret that every client must send.
    name
        An additional host name of the station.
    certificate
        A PEM file, for HTTPS. Without it a tablet's browser gives no live camera.
    key
        The certificate's private key, unless it is in the same file.
    max_upload
        The maximum request size, in megabytes.
    """
    policy = AccessPolicy(host, token, tuple(name or ()), max_upload, certificate, key)
    run_station(catalogue, policy, port, create_publishers(webhook, mqtt))
    return EXIT_SUCCESS
