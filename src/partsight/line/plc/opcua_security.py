"""The credentials and certificate of the OPC UA server."""

from dataclasses import dataclass, field
from pathlib import Path

from partsight.errors import InputError
from partsight.line.listen_address import ListenAddress, is_loopback_host

MIN_PASSWORD_LENGTH = 12  # There is no rate limit, so the length must defeat brute force.
_PARAMETER_NAMES = "opcua_user, opcua_password, opcua_certificate and opcua_key"


@dataclass(frozen=True, slots=True)
class OpcUaSecurity:
    """The one account that may connect, and the files with which its connection is encrypted."""

    user: str
    password: str = field(repr=False)
    certificate_file: Path
    key_file: Path


def parse_security(
    address: ListenAddress,
    user: str | None,
    password: str | None,
    certificate_file: Path | str | None,
    key_file: Path | str | None,
) -> OpcUaSecurity | None:
    """Return the validated settings, or None if there are none and `address` is on loopback."""
    if user and password and certificate_file and key_file:
        if len(password) < MIN_PASSWORD_LENGTH:
            raise InputError(f"opcua_password is too short; give {MIN_PASSWORD_LENGTH} or more characters.")
        return OpcUaSecurity(user, password, Path(certificate_file), Path(key_file))
    if user or password or certificate_file or key_file:
        raise InputError(f"{_PARAMETER_NAMES} need each other; give all four.")
    if not is_loopback_host(address.host):
        raise InputError(f"OPC UA on {address} allows remote clients, so it needs {_PARAMETER_NAMES}.")
    return None
