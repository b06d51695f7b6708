"""The address on which a server listens."""

import ipaddress
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from partsight.errors import InputError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, slots=True)
class ListenAddress:
    host: str
    port: int

    @classmethod
    def from_text(cls, value: str | int, name: str) -> ListenAddress:
        """Parse `value`, of the parameter `name`: `HOST:PORT`, or a port alone for loopback."""
        text = str(value).strip()
        with suppress(ValueError):
            parts = urlsplit(f"//{text}" if ":" in text else f"//:{text}")
            if parts.port and parts.username is None and not (parts.path or parts.query or parts.fragment):
                return cls(parts.hostname or LOOPBACK, parts.port)
        raise InputError(f"{name}={text!r} is invalid; give PORT or HOST:PORT, with a port from 1 to 65535.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback_host(host: str) -> bool:
    """Return whether the name or IP address `host` is reachable only from this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
