"""The summary that ends the inspection of several scans."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from partsight.catalogue.characteristic_rows import FAILURES, extract_rows

if TYPE_CHECKING:
    from partsight.inspection.result import Inspection

_MAX_LISTED_FAILURES = 5


def summarise_batch(inspections: Sequence[Inspection]) -> Iterator[str]:
    """Yield the count of each verdict, then the characteristics that failed in the most scans."""
    verdicts = Counter(inspection.verdict for inspection in inspections)
    yield (
        f"{len(inspections)} scans: {verdicts['pass']} passed, {verdicts['fail']} failed, "
        f"{verdicts['incomplete']} incomplete."
    )
    failures = Counter[str]()
    for inspection in inspections:
        failed = (row.requirement for row in extract_rows(inspection.as_dict()) if row.outcome in FAILURES)
        titles = dict.fromkeys("surface defect" if each.is_defect else each.title for each in failed)
        failures.update(f"{inspection.part}, {title}" for title in titles)
    for title, count in failures.most_common(_MAX_LISTED_FAILURES):
        yield f"  {count} failed on {title}"
