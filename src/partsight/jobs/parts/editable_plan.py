"""The plan of a catalogue part with the text of its limits, which may be an unsaved draft."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from partsight._json import JsonRecord
from partsight.catalogue.part_store import PartRevision
from partsight.catalogue.saved_limits import remove_trailer
from partsight.errors import InputError
from partsight.inspection.characteristics.characteristic import Source
from partsight.inspection.features.nominal import NominalModel, get_nominal_model
from partsight.jobs.inspection.cad_inspection import PartSpecification
from partsight.jobs.inspection.current_limits import load_current_limits
from partsight.jobs.parts.inspection_plan import InspectionPlan
from partsight.jobs.parts.limits_editor import LimitsEditor
from partsight.jobs.parts.limits_saving import describe_shared_limits
from partsight.jobs.services import CatalogueServices
from partsight.reports.viewer_scene import Balloon, build_feature_markers, build_plan_scene


@dataclass(frozen=True, slots=True)
class PlannedCharacteristic(JsonRecord):
    """One stated or general characteristic. `features` are those that list it in a report."""

    number: int | None
    type: str
    callout: str
    source: Source
    features: tuple[str, ...]
    unevaluated_reason: str | None

    json_keys = ("number", "type", "callout", "source", "features", "unevaluated_reason")


@dataclass(frozen=True, slots=True)
class LimitsEdit:
    """Changes to limits, as for the methods of `LimitsEditor`. None is no change."""

    added_entry: dict[str, Any] | None = None
    removed_number: int | None = None
    removed_datum: str | None = None
    unignored_feature: str | None = None


class EditablePlan(InspectionPlan):
    """The plan of `part` under the limits `toml`. Raise `InputError` if they do not apply to its model."""

    json_keys = (
        *InspectionPlan.json_keys,
        *("revision", "limits", "general_limits", "characteristics", "ignored", "waivers"),
        "limits_error",
    )
    revision: int
    limits: str
    limits_error: str | None  # Why the part's current limits cannot be used.

    def __init__(
        self, services: CatalogueServices, part: PartRevision, toml: str, notes: tuple[str, ...] = ()
    ) -> None:
        model = services.load_model(part.name)
        super().__init__(PartSpecification(part.name, (part.name,), model, toml, notes=notes))
        self.revision, self.limits, self.limits_error = part.revision, remove_trailer(toml), None
        self._assignments = self._assignment.assignments

    @property
    def general_limits(self) -> str:
        return self._limits.describe(self._nominal.max_dimension_mm).partition("; limits for single")[0]

    @property
    def characteristics(self) -> list[PlannedCharacteristic]:
        return [
            PlannedCharacteristic(
                (item := assignment.characteristic).number,
                item.type,
                item.format_callout(),
                item.source,
                tuple(dict.fromkeys(feature.name for feature in assignment.features)),
                item.unevaluated_reason,
            )
            for assignment in self._assignments
        ]

    @property
    def ignored(self) -> list[str]:
        """The names of the ignored features."""
        return [feature.name for feature in self._assignment.ignored_features]

    @property
    def waivers(self) -> tuple[str, ...]:
        return self._assignment.describe_waivers()

    def build_scene(self) -> dict[str, Any]:
        """Return the viewer's scene of the model, without features."""
        return build_plan_scene(self._nominal.model)

    def build_markers(self) -> list[dict[str, Any]]:
        """Return the viewer's marker of each of `features`, with its datum letters and balloons."""
        balloons: dict[str, list[Balloon]] = {feature.name: [] for feature in self.features}
        for datum in self.datums:
            for name in datum.features:
                balloons[name].append(Balloon(text=datum.label, status="datum", isStated=True))
        for item in self.characteristics:
            for name in item.features:
                is_stated = item.source != "general"
                balloons[name].append(Balloon(text=str(item.number), status="planned", isStated=is_stated))
        features = self._assignment.features
        locations = [(item.kind, item.faces, item.locations.mean(axis=0)) for item in features]
        return [
            marker | {"name": item.name, "balloons": balloons[item.name]}
            for item, marker in zip(
                features, build_feature_markers(self._nominal.model, locations), strict=True
            )
        ]

    @cached_property
    def _nominal(self) -> NominalModel:
        return get_nominal_model(self._specification.model)  # Cached, since each edit creates a plan.


def load_editable_plan(services: CatalogueServices, name: str) -> EditablePlan:
    """Return the plan of the part `name`. Unusable limits set `limits_error`, so they can be edited."""
    part = services.get_part(name)
    toml, notes, message = part.limits_toml, tuple[str, ...](), None
    try:
        current = load_current_limits(services.store, part)
        toml, notes = current.toml, current.notes
    except InputError as error:
        message = str(error)
    if part.components > 1:
        notes += (describe_shared_limits(part),)
    try:
        plan = EditablePlan(services, part, toml or "", notes)
    except InputError as error:
        plan, message = EditablePlan(services, part, ""), message or str(error)
        plan.limits = remove_trailer(toml or "")
    plan.limits_error = message
    return plan


def create_draft_plan(services: CatalogueServices, name: str, toml: str, edit: LimitsEdit) -> EditablePlan:
    """Return the plan of the part `name` under the limits `toml` after `edit`. Nothing is stored."""
    part = services.get_part(name)
    nominal = get_nominal_model(services.load_model(part.name))

    def create_editor() -> LimitsEditor:
        return LimitsEditor(nominal, toml, f"{part.name}.toml")

    if edit.removed_number is not None:
        toml = create_editor().remove_characteristic(edit.removed_number)
    if edit.removed_datum is not None:
        toml = create_editor().remove_datum(edit.removed_datum)
    if edit.unignored_feature is not None:
        toml = create_editor().remove_ignore(edit.unignored_feature)
    if edit.added_entry is not None:
        toml = create_editor().add_entry(edit.added_entry)
    return EditablePlan(services, part, toml)
