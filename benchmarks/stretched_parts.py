"""Extends a catalogue with stretched variants of its parts, whose records are derived instead of computed.

Each variant scales one axis of its source by one factor and the two others by another, each 8 to 65% up or
down. It has ordinary rows in `revisions` and `parts`. Its records are transformed from its source's when they
are read, so the product builds its indexes from them as usual:

- meshes, surface samples, extents and the scan views' lengths are stretched exactly;
- photo views are exact for a parallel projection, which maps each view to another one of the variant;
- geons keep their numbers, and the scan views their histograms, so a variant resembles its source too much.
"""

import json
import time
from compression import zstd
from functools import cache, cached_property

import numpy as np
import safetensors.numpy

from partsight.catalogue import schema
from partsight.catalogue.part_store import PartStore
from partsight.catalogue.record_cache import decompress_record, unpack_array_record
from partsight.geometry.model import Model
from partsight.geometry.registration.samples import AXIS_DIRECTIONS, ModelSamples
from partsight.identification.photos.mesh_decimation import DecimatedMesh
from partsight.identification.photos.retrieval.descriptor import ELONGATION_WEIGHT, encode_elongation
from partsight.identification.photos.retrieval.view_templates import QUANTISATION_STEP, ViewTemplates
from partsight.identification.scans.descriptor import MIN_TOP_COSINE

SEPARATOR = "~"  # A variant is called SOURCE~NUMBER.
LOG_FACTOR_RANGE = (0.08, 0.5)
MAX_VARIANT_COUNT = 100_000
_FASTEST_LEVEL = -1000  # Hardly compresses, so that decoding is not timed twice.


@cache
def draw_stretches():
    """Return the (MAX_VARIANT_COUNT, 3) scale factors along the axes, by variant number."""
    rng, shape = np.random.default_rng(0), (MAX_VARIANT_COUNT, 2)
    factors = np.exp(rng.uniform(*LOG_FACTOR_RANGE, shape) * rng.choice((-1, 1), shape))
    return rng.permuted(factors[:, [0, 0, 1]], axis=1)


class StretchedPartStore(PartStore):
    """A part store whose revisions after the first `source_count` are variants of those."""

    def __init__(self, database, source_count):
        super().__init__(database)
        self._source_count = source_count
        self.derivation_s = 0.0  # Processor time that a catalogue with stored records would not spend.
        self.derived_records = set()  # The (key, kind) pairs that were read.
        self._get_source = cache(lambda key: _SourcePart(lambda kind: self._read_source(key, kind)))

    def add_variants(self, part_count):
        """Insert variants until the catalogue has `part_count` revisions."""
        with self._database.begin_write() as connection:
            rows = connection.execute(schema.revisions.select().order_by(schema.revisions.c.id)).all()
            variants = []
            for number in range(len(rows) - self._source_count, part_count - self._source_count):
                source = rows[number % self._source_count]._asdict()
                name, key = f"{source['name']}{SEPARATOR}{number}", self._source_count + 1 + number
                variants.append(source | {"id": key, "name": name, "origin": name, "source_paths": None})
            if variants:
                connection.execute(schema.revisions.insert(), variants)
                links = [{"name": row["name"], "revision": row["id"]} for row in variants]
                connection.execute(schema.parts.insert(), links)
                connection.execute(schema.generation.update().values(number=schema.generation.c.number + 1))

    def store_derived_records(self):
        """Store the records that were read, so that an ordinary process can repeat the same queries."""
        with self._database.begin_write() as connection:
            for key, kind in sorted(self.derived_records):
                data = zstd.compress(decompress_record(self.read_records([key], kind)[0]))
                row = {"revision": key, "kind": kind, "data": data}
                connection.execute(schema.records.insert().prefix_with("OR REPLACE"), row)

    def read_records(self, keys, kind):
        numbers = [key - self._source_count - 1 for key in keys]
        source_keys = [(key - 1) % self._source_count + 1 for key in keys]
        records = super().read_records(source_keys, kind)
        for index, number in enumerate(numbers):
            if number >= 0:
                data = decompress_record(records[index])  # Timed, in place of that of a stored record.
                started = time.thread_time()
                source = self._get_source(source_keys[index])
                records[index] = zstd.compress(
                    source.stretch_record(kind, data, draw_stretches()[number]), _FASTEST_LEVEL
                )
                self.derived_records.add((keys[index], kind))
                self.derivation_s += time.thread_time() - started
        return records

    def _read_source(self, key, kind):
        return unpack_array_record(super().read_records([key], kind)[0])


class _SourcePart:
    """One part, which transforms its own records. `read_record(kind)` gives their arrays."""

    def __init__(self, read_record):
        self._read_record = read_record

    @cached_property
    def _extent_mm(self):
        return np.ptp(self._read_record("model")["vertices"], axis=0)

    @cached_property
    def _view_poses(self):
        return self._read_record("photo-views")["poses"]

    @cached_property
    def _moments(self):
        """By record kind, the covariance of the points in each scan view, and its ascending eigenvalues."""
        samples = ModelSamples.from_arrays(self._read_record("scan-sketch"))
        top_masks = samples.visible.T[:6] & (AXIS_DIRECTIONS @ samples.normals.T > MIN_TOP_COSINE)
        points, moments = samples.points - samples.points.mean(axis=0), {}
        products = (points[:, :, None] * points[:, None]).reshape(-1, 9)
        for kind, masks in (("scan-views", samples.view_masks), ("scan-tops", top_masks)):
            weights = masks / np.maximum(masks.sum(axis=1, keepdims=True), 1)
            means = weights @ points
            covariances = (weights @ products).reshape(-1, 3, 3) - means[:, :, None] * means[:, None]
            moments[kind] = covariances, np.linalg.eigvalsh(covariances)
        return moments

    def stretch_record(self, kind, data, stretch):
        """Return the uncompressed record `data` of type `kind`, scaled by the (3,) `stretch`."""
        if kind == "geons":
            return json.dumps(self._stretch_geons(json.loads(data), stretch)).encode()
        arrays = safetensors.numpy.load(data)
        match kind:
            case "scan-views" | "scan-tops":
                covariances, before = self._moments[kind]
                after = np.linalg.eigvalsh(covariances * np.outer(stretch, stretch))
                ratios = np.sqrt((np.abs(after) + 1e-9) / (np.abs(before) + 1e-9))[:, ::-1]
                arrays["lengths_mm"][:, :3] *= ratios
                if kind == "scan-tops":
                    arrays["lengths_mm"][:, 3] *= np.tile(stretch, 2)
            case "scan-sketch":
                samples = ModelSamples.from_arrays(arrays)
                size_mm = np.linalg.norm(self._extent_mm * stretch)
                arrays = ModelSamples(
                    samples.points * stretch,
                    _normalise(samples.normals / stretch),
                    samples.visible,
                    samples.spacing_mm * size_mm / samples.size_mm,
                    size_mm,
                ).to_arrays()
            case "model":
                arrays = Model(arrays["vertices"] * stretch, arrays["triangles"]).to_arrays()
            case "photo-coarse" | "photo-fine":
                mesh = DecimatedMesh.from_arrays(arrays)
                normals, error_mm = _normalise(mesh.normals / stretch), mesh.error_mm * stretch.mean()
                arrays = DecimatedMesh(mesh.vertices * stretch, mesh.triangles, normals, error_mm).to_arrays()
            case "photo-views":
                arrays["poses"], elongations = _stretch_views(arrays["poses"], stretch)
                arrays["coefficients"][2, [20, 41]] = np.rint([elongations.real, elongations.imag]).clip(
                    -127, 127
                )
                resting = arrays["resting"]
                resting[:, 4] /= np.linalg.norm(resting[:, :3] / stretch, axis=1)
                resting[:, :3] = _normalise(resting[:, :3] / stretch)
            case "photo-digest":
                poses, elongations = _stretch_views(self._view_poses, stretch)
                arrays["digests"][:, -1] = np.rint(np.abs(elongations)).clip(0, 127)
                arrays["log_breadths_mm"][:] = (
                    np.log(12 * (poses[:, 11] * poses[:, 14] - poses[:, 12] ** 2)) / 2
                )
            case "likeness":
                arrays["signature"] += np.log(stretch).mean()
        return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})

    def _stretch_geons(self, record, stretch):
        """Return the JSON `record` with each geon scaled along its axis, and evenly across it."""
        values = np.array(
            [[geon[key] for key in ("size_mm", "position_mm", "direction")] for geon in record["geons"]],
            float,
        ).reshape(-1, 3, 3)
        values[:, 1:] *= stretch
        axial = np.linalg.norm(values[:, 2], axis=1, keepdims=True)
        values[:, 0] *= np.hstack([axial, *[np.sqrt(stretch.prod() / axial)] * 2])
        values[:, 2] /= axial
        for geon, rows in zip(record["geons"], values.round(4).tolist(), strict=True):
            geon["size_mm"], geon["position_mm"], geon["direction"] = rows
        return record | {"extent_mm": np.sort(self._extent_mm * stretch).tolist()}


def _stretch_views(poses, stretch):
    """Return the stored view `poses` after `stretch`, and their elongation coefficients.

    Each new view's axes are chosen so that its whitened silhouette equals the old one.
    """
    views = ViewTemplates.from_arrays({"poses": poses, "coefficients": None, "resting": None})
    stretched_axes = views.rotations * stretch
    forward = _normalise(stretched_axes[:, 2])
    # The image plane's component of each stretched axis, and then of each whitened one.
    projected = (
        stretched_axes[:, :2]
        - np.vecdot(stretched_axes[:, :2], forward[:, None])[..., None] * forward[:, None]
    )
    whitened = views.sqrt_covariances_mm @ projected
    right = _normalise(whitened[:, 0] + np.cross(whitened[:, 1], forward))
    rotations = np.stack([right, np.cross(forward, right), forward], axis=1)
    sqrt_covariances = rotations[:, :2] @ whitened.swapaxes(1, 2)
    centres = np.vecdot(rotations[:, :2], views.centres_mm[:, None] @ projected)
    new_poses = np.hstack([rotations.reshape(-1, 9), centres, sqrt_covariances.reshape(-1, 4)])
    return new_poses.astype(np.float32), ELONGATION_WEIGHT / QUANTISATION_STEP * encode_elongation(
        sqrt_covariances
    )


def _normalise(vectors):
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
