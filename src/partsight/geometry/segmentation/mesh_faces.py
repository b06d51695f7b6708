"""Segmentation of a triangle mesh into curved regions and the remaining planar facets."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geometry.fitting.kernels import AXIS, KIND, ORIGIN, PLANE, RADIUS, SURFACE_PARAMETER_COUNT
from partsight.geometry.mesh.face_adjacency import DihedralEdges
from partsight.geometry.model import Model
from partsight.geometry.segmentation.facets import MAX_SMOOTH_DIHEDRAL_ANGLE, find_facets
from partsight.geometry.segmentation.kernels import accumulate_convex_area
from partsight.geometry.segmentation.mesh_region_growing import grow_curved_regions


@dataclass(frozen=True, slots=True, eq=False)
class SurfaceRegions:
    """Surface parameter rows, and each triangle's row index."""

    surfaces: Floats
    labels: Ints

    @property
    def kinds(self) -> Floats:
        return self.surfaces[:, KIND]

    def replace_triangles(self, triangles: Ints, replacements: SurfaceRegions) -> SurfaceRegions:
        """Return a copy in which `triangles` take the regions of `replacements`; unused rows are dropped."""
        labels = self.labels.copy()
        labels[triangles] = len(self.surfaces) + replacements.labels
        is_used = np.bincount(labels, minlength=len(self.surfaces) + len(replacements.surfaces)) > 0
        return SurfaceRegions(
            np.concatenate([self.surfaces, replacements.surfaces])[is_used], (np.cumsum(is_used) - 1)[labels]
        )

    def merge_groups(self, groups: Ints, areas: Floats) -> SurfaceRegions:
        """Return one region for each of `groups`, largest first, with the surface of its largest member."""
        by_area = np.argsort(-areas, kind="stable")
        largest_members = by_area[np.unique(groups[by_area], return_index=True)[1]]
        order = np.argsort(-np.bincount(groups, areas), kind="stable")
        return SurfaceRegions(self.surfaces[largest_members[order]], np.argsort(order)[groups[self.labels]])

    def find_unresolved_triangles(self, edges: DihedralEdges) -> Bools:
        """Return a mask of the triangles of planar regions that meet at shallow angles, like a curve's."""
        is_planar, first, second = self.kinds == PLANE, self.labels[edges.first], self.labels[edges.second]
        is_shallow = (
            is_planar[first]
            & is_planar[second]
            & (first != second)
            & (np.abs(edges.dihedral_angles) < MAX_SMOOTH_DIHEDRAL_ANGLE)
        )
        is_unresolved = np.zeros(len(is_planar), bool)
        is_unresolved[first[is_shallow]] = is_unresolved[second[is_shallow]] = True
        return is_unresolved[self.labels]

    def find_concave_regions(self, model: Model) -> Bools:
        """Return a mask of the curved regions that have the material outside them."""
        signed_areas, corners = (
            np.zeros(len(self.surfaces)),
            np.require(model.corners, np.float64, ["C", "W"]),
        )
        accumulate_convex_area(
            self.surfaces, self.labels, corners, model.normals * model.areas[:, None], signed_areas
        )
        return signed_areas < 0


def segment_mesh(model: Model, tolerance: float) -> SurfaceRegions:
    """Return the regions of `model` that each fit one surface within `tolerance` millimetres."""
    facets, facet_of_triangle = find_facets(model, tolerance)
    curved, region_of_facet = grow_curved_regions(facets, tolerance)
    planar_facets = np.flatnonzero(region_of_facet < 0)
    region_of_facet[planar_facets] = len(curved) + np.arange(len(planar_facets))
    planes = np.zeros((len(planar_facets), SURFACE_PARAMETER_COUNT))
    planes[:, ORIGIN:AXIS], planes[:, AXIS:RADIUS] = (
        facets.centres[planar_facets],
        facets.normals[planar_facets],
    )
    return SurfaceRegions(np.concatenate([curved, planes]), region_of_facet[facet_of_triangle])


def resegment_triangles(
    model: Model, regions: SurfaceRegions, is_selected: Bools, tolerance: float
) -> SurfaceRegions:
    """Return `regions` with the `is_selected` triangles segmented again at `tolerance` millimetres."""
    if not is_selected.any():
        return regions
    submesh = model if is_selected.all() else Model(model.vertices, model.triangles[is_selected])
    return regions.replace_triangles(np.flatnonzero(is_selected), segment_mesh(submesh, tolerance))
