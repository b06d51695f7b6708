"""The station's access policy: its token, its allowed host names and its upload limit."""

import hashlib
import hmac
import ipaddress
import socket
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from partsight.errors import InputError
from partsight.line.listen_address import LOOPBACK, is_loopback_host

DEFAULT_MAX_UPLOAD_MB = 300  # A scan of ten million points with normals.
MIN_TOKEN_LENGTH = 12  # There is no rate limit, so the token's length must defeat brute force.
_TOKEN_HINT = 'generate one with python -c "import secrets; print(secrets.token_urlsafe(12))"'


@dataclass(frozen=True)
class AccessPolicy:
    """The security options of `partsight serve`. An unsafe combination raises `InputError`."""

    host: str = LOOPBACK
    token: str | None = field(default=None, repr=False)
    extra_host_names: tuple[str, ...] = ()
    max_upload_mb: int = DEFAULT_MAX_UPLOAD_MB
    certificate_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        if self.token is None and (self.extra_host_names or not self.is_loopback):
            option = "--name" if self.is_loopback else f"--host {self.host}"
            raise InputError(
                f"{option} allows remote clients, so it needs --token or PARTSIGHT_TOKEN; {_TOKEN_HINT}."
            )
        if self.token is not None and not _is_well_formed_token(self.token):
            raise InputError(
                f"The token needs {MIN_TOKEN_LENGTH} or more ASCII characters and no spaces; {_TOKEN_HINT}."
            )
        if self.key_file is not None and self.certificate_file is None:
            raise InputError("--key was given without its certificate; add --certificate.")

    @property
    def is_loopback(self) -> bool:
        return is_loopback_host(self.host)

    @cached_property
    def session_secret(self) -> str:
        """The session cookie's value: an HMAC, so that the browser never stores the token."""
        return hmac.new((self.token or "").encode(), b"partsight session", hashlib.sha256).hexdigest()

    def allows_host(self, host_header: str) -> bool:
        """Return whether `host_header` names this station. The check prevents DNS rebinding."""
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
        except ValueError:
            return False
        if "@" in host_header or "/" in host_header:
            return False
        return (
            is_loopback_host(name)
            or name in self._allowed_host_names
            or (not self.is_loopback and _parse_ip_address(name) is not None)
        )

    def accepts_token(self, token: str) -> bool:
        """Return whether `token` is the station's, or the station needs none."""
        return self.token is None or _compare_secret(token, self.token)

    def accepts_session(self, cookie_value: str) -> bool:
        """Return whether `cookie_value` was issued for the station's current token."""
        return _compare_secret(cookie_value, self.session_secret)

    @cached_property
    def _allowed_host_names(self) -> set[str]:
        machine_name = socket.gethostname()
        machine_names = () if self.is_loopback else (self.host, machine_name, f"{machine_name}.local")
        return {name.lower() for name in (*self.extra_host_names, *machine_names)}


def _is_well_formed_token(token: str) -> bool:
    """Return whether `token` has `MIN_TOKEN_LENGTH` or more characters, all visible ASCII."""
    return len(token) >= MIN_TOKEN_LENGTH and all("!" <= character <= "~" for character in token)


def _compare_secret(received: str, expected: str) -> bool:
    """Return whether `received` equals `expected`, in constant time."""
    return hmac.compare_digest(received.encode(errors="replace"), expected.encode())


def _parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return `host` as an IP address, or None if it is a name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
