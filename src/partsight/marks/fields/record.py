"""The fields of one message, in the same form for every standard."""

import re
from dataclasses import dataclass
from typing import Any, Literal

type FieldRole = Literal["part_number", "serial", "item_id", "lot", "quantity", "expiry"]

GS, RS, EOT = "\x1d", "\x1e", "\x04"
BRACKETED_IDENTIFIER = re.compile(r"\(([0-9]{2,4})\)")  # GS1's human-readable form.
UNPARSED = "unparsed"  # The identifier of text that has none.


@dataclass(frozen=True, slots=True)
class MessageField:
    """One value of a message, with its identifier in the standard and its common role."""

    identifier: str
    value: str
    role: FieldRole | None = None  # None also for a value that failed validation.


@dataclass(frozen=True, slots=True)
class FieldRecord:
    """The fields of one message, and the name of the standard that it follows."""

    format: str
    fields: tuple[MessageField, ...]
    problems: tuple[str, ...] = ()  # Violations of the standard.
    uii: str | None = None

    def get_values(self, role: FieldRole) -> tuple[str, ...]:
        """Return the distinct non-empty values with `role`, in message order."""
        return tuple(
            dict.fromkeys(field.value for field in self.fields if field.role == role and field.value)
        )

    def get_unique_value(self, role: FieldRole) -> str | None:
        """Return the value with `role`, or None if there are none or several."""
        values = self.get_values(role)
        return values[0] if len(values) == 1 else None

    @property
    def serial(self) -> str | None:
        """The serial field; without one, an identifier that includes the issuer, such as 25S or 8004."""
        if self.get_values("serial"):
            return self.get_unique_value("serial")
        item_ids = [field for field in self.fields if field.role == "item_id" and field.value]
        # 18S omits the agency code D that the same identifier has in 25S or UID.
        distinct_ids = {("D" if field.identifier == "18S" else "") + field.value for field in item_ids}
        return item_ids[0].value if len(distinct_ids) == 1 else None

    def as_dict(self) -> dict[str, Any]:
        """Return each value by identifier (a repeat as `S#2`), then the keys common to all standards."""
        result: dict[str, Any] = {"format": self.format}
        counts: dict[str, int] = {}
        for field in self.fields:
            counts[field.identifier] = count = counts.get(field.identifier, 0) + 1
            result[field.identifier if count == 1 else f"{field.identifier}#{count}"] = field.value
        common_fields = {
            "part_numbers": list(self.get_values("part_number")),
            "serial": self.serial,
            **{role: self.get_unique_value(role) for role in ("lot", "quantity", "expiry")},
            "uii": self.uii,
            "problems": list(self.problems),
        }
        return result | {key: value for key, value in common_fields.items() if value}
