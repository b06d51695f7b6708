"""Limits that were saved in the catalogue instead of read from the limits file beside the CAD file.

Their TOML text ends in a comment with the digest of the limits file that they superseded, so that a later
edit to that file is detected.
"""

import hashlib
import re
from dataclasses import dataclass

_TRAILER_PREFIX = "\n# Saved in the catalogue; supersedes the limits file with the SHA-256 digest: "
_TRAILER = re.compile(rf"{re.escape(_TRAILER_PREFIX)}(\w+)\n\Z")


@dataclass(frozen=True, slots=True)
class SavedLimits:
    """The `toml` text that a user saved, and the `compute_limits_digest` of the limits file at that time."""

    toml: str
    superseded_digest: str

    @classmethod
    def from_stored_text(cls, stored_text: str | None) -> SavedLimits | None:
        """Parse a revision's `limits_toml`; return None if it is absent or a copy of a limits file."""
        match = _TRAILER.search(stored_text or "")
        return cls(match.string[: match.start()], match[1]) if match else None

    def format_stored_text(self) -> str:
        return f"{self.toml}{_TRAILER_PREFIX}{self.superseded_digest}\n"

    def conflicts_with(self, file_toml: str | None) -> bool:
        """Return whether `file_toml`, the limits file's text, was changed or created after the save."""
        return file_toml is not None and compute_limits_digest(file_toml) not in (
            self.superseded_digest,
            compute_limits_digest(self.toml),
        )


def compute_limits_digest(toml: str | None) -> str:
    """Return the SHA-256 digest of the lines of `toml`, whatever their endings, or "none" for None."""
    return "none" if toml is None else hashlib.sha256("\n".join(toml.splitlines()).encode()).hexdigest()


def remove_trailer(stored_text: str) -> str:
    """Return a revision's `limits_toml` as its user wrote it."""
    return _TRAILER.sub("", stored_text)
