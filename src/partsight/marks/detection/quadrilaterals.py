"""Quadrilaterals in the image: the outline of a sampling grid, containment tests and a spatial index."""

from partsight._jit import kernel
from partsight.marks.arithmetic import compute_cross
from partsight.marks.array_types import SamplingGrid

type Quad = tuple[complex, complex, complex, complex]
# The centre and radius of the bounding circle come first: they are faster to test.
type _Entry[Item] = tuple[complex, float, Quad, Item]

BUCKET_SIDE_PX = 256  # Holds about a dozen small symbols, so a query scans a short list.


class QuadIndex[Item]:
    """A spatial hash of items by their quadrilaterals, for point queries among thousands of symbols."""

    def __init__(self) -> None:
        self._buckets: dict[tuple[float, float], list[_Entry[Item]]] = {}
        self._large_entries: list[_Entry[Item]] = []
        self._pending: list[tuple[Quad, Item]] = []  # Indexed on the next query, which often never comes.

    def add(self, quad: Quad, item: Item) -> None:
        """Insert `item` with the outline `quad`."""
        self._pending.append((quad, item))

    def _index(self, quad: Quad, item: Item) -> None:
        """Store `item` in the buckets that the bounding circle of `quad` touches."""
        a, b, c, d = quad
        centre = (a + b + c + d) / 4
        radius = max(abs(a - centre), abs(b - centre), abs(c - centre), abs(d - centre))
        entry = centre, radius, quad, item
        if not radius < BUCKET_SIDE_PX / 2:
            self._large_entries.append(entry)
            return
        for x in {(centre.real - radius) // BUCKET_SIDE_PX, (centre.real + radius) // BUCKET_SIDE_PX}:
            for y in {(centre.imag - radius) // BUCKET_SIDE_PX, (centre.imag + radius) // BUCKET_SIDE_PX}:
                self._buckets.setdefault((x, y), []).append(entry)

    def find_containing(self, point: complex) -> list[Item]:
        """Return the items whose quadrilateral contains `point`."""
        while self._pending:
            self._index(*self._pending.pop())
        entries = self._large_entries
        if self._buckets:
            entries = (
                self._buckets.get((point.real // BUCKET_SIDE_PX, point.imag // BUCKET_SIDE_PX), []) + entries
            )
        if not entries:
            return []
        return [
            item
            for centre, radius, quad, item in entries
            if abs(point - centre) < radius and contains_point(quad, point)
        ]


@kernel(allocates=False)
def compute_outer_corners(grid: SamplingGrid, scale: int) -> Quad:
    """Return the top left, top right, bottom right and bottom left corners of `grid`, times `scale`."""
    return (
        scale * (1.5 * grid[0, 0] - 0.5 * grid[1, 1]),
        scale * (1.5 * grid[0, -1] - 0.5 * grid[1, -2]),
        scale * (1.5 * grid[-1, -1] - 0.5 * grid[-2, -2]),
        scale * (1.5 * grid[-1, 0] - 0.5 * grid[-2, 1]),
    )


@kernel(allocates=False)
def is_clockwise(grid: SamplingGrid) -> bool:
    """Return whether `grid` has the handedness of the image, so that it samples the modules unmirrored."""
    return compute_cross(grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]) > 0


def contains_point(quad: Quad, point: complex) -> bool:
    """Return whether the convex `quad` contains `point`."""
    a, b, c, d = quad[0] - point, quad[1] - point, quad[2] - point, quad[3] - point
    orientation = (a.conjugate() * b).imag > 0
    return (
        orientation
        == ((b.conjugate() * c).imag > 0)
        == ((c.conjugate() * d).imag > 0)
        == ((d.conjugate() * a).imag > 0)
    )


@kernel(allocates=False)
def fit_parallelogram(quad: Quad) -> tuple[complex, complex, complex]:
    """Return the centre of `quad` and its mean horizontal and vertical side vectors."""
    centre = (quad[0] + quad[1] + quad[2] + quad[3]) * 0.25
    return centre, quad[1] + quad[2] - 2 * centre, quad[3] + quad[2] - 2 * centre
