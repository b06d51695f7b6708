"""Defective copies of a model, and simulated scanner artefacts."""

from dataclasses import replace

import numpy as np
from manifold3d import Manifold, Mesh64

from partsight.geometry.bvh.surface import Surface
from partsight.geometry.mesh.face_adjacency import compute_revolved_extent
from partsight.geometry.model import FaceKind, Model
from partsight.geometry.point_cloud.sampling import build_kd_tree, sample_surface
from partsight.geometry.pose import build_frame_along, sample_sphere_directions
from tests.generators.parts import convert_to_model


def get_face_vertex_indices(model, face):
    """Return the indices of the vertices of `face`."""
    return np.unique(model.triangles[model.face_of_triangle == face])


def find_hole_faces(model):
    """Return the face indices of the concave cylinders that span a full circle."""
    return [
        index
        for index, face in enumerate(model.faces)
        if face.kind == FaceKind.CYLINDER
        and face.concave
        and compute_revolved_extent(face, model.vertices[get_face_vertex_indices(model, index)]).covered_angle
        > 6.2
    ]


def modify_hole(model, face_index, diameter_change_mm=0.0, translation_mm=0.0):
    """Return a mesh without faces whose hole `face_index` is enlarged or translated sideways."""
    face, indices, vertices = (
        model.faces[face_index],
        get_face_vertex_indices(model, face_index),
        model.vertices.copy(),
    )
    offsets = vertices[indices] - face.origin
    radial_directions = (offsets - np.outer(offsets @ face.axis, face.axis)) / face.radius
    vertices[indices] += (
        radial_directions * diameter_change_mm / 2 + translation_mm * build_frame_along(face.axis)[0]
    )
    return Model(vertices, model.triangles)


def plug_hole(model, face_index):
    """Return a mesh whose hole `face_index` is filled."""
    face = model.faces[face_index]
    extent = compute_revolved_extent(face, model.vertices[get_face_vertex_indices(model, face_index)])
    plug = Manifold.cylinder(extent.high - extent.low, *[1.01 * face.radius] * 2, 64)
    placement = np.column_stack([build_frame_along(face.axis).T, face.origin + extent.low * face.axis])
    return convert_to_model(_convert_to_manifold(model) + plug.transform(placement))


def add_bump(model, centre, normal, height_mm, radius_mm):
    """Return `model` with a spherical cap at `centre`: a lump, or a dent if `height_mm` is negative."""
    cap_height = abs(height_mm)
    sphere_radius = (radius_mm**2 + cap_height**2) / (2 * cap_height)
    cap = (
        Manifold.sphere(sphere_radius, 96)
        .translate((0, 0, cap_height - sphere_radius))
        .trim_by_plane((0, 0, 1), -cap_height / 2)
    )
    cap = cap.transform(
        np.column_stack([build_frame_along(np.sign(height_mm) * np.asarray(normal, float)).T, centre])
    )
    return convert_to_model(
        _convert_to_manifold(model) + cap if height_mm > 0 else _convert_to_manifold(model) - cap
    )


def scale_model(model, factor):
    """Return `model` and its faces scaled by `factor` about the origin."""
    faces = tuple(
        replace(f, origin=f.origin * factor, radius=f.radius * factor, minor_radius=f.minor_radius * factor)
        for f in model.faces
    )
    return replace(model, vertices=model.vertices * factor, faces=faces)


def find_exposed_location(model, rng, radius_mm, depth_mm):
    """Return an unoccluded point and its normal on a nearly flat disc of `radius_mm`, or None.

    The material under the disc is at least about `depth_mm` thick.
    """
    surface, samples = Surface(model.vertices, model.triangles), sample_surface(model, 200, rng)
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    for index in rng.permutation(200):
        location, normal = samples.points[index], model.normals[samples.triangles[index]]
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) @ build_frame_along(normal)[:2]
        deviations = surface.deviations(
            np.vstack([location + radius_mm * ring, location]) - depth_mm * normal
        )
        is_occluded = (
            surface.cast(location + 0.01 * normal, np.vstack([normal + ring, normal])).triangles >= 0
        )
        if (np.abs(deviations + depth_mm) < depth_mm / 2).all() and not is_occluded.any():
            return location, normal
    return None


def sample_visible_points(model, count, rng, round_edges=False):
    """Sample `count` random surface points, and return those visible from any of 14 viewpoints."""
    surface, samples = Surface(model.vertices, model.triangles), sample_surface(model, 4 * count, rng)
    selection = rng.permutation(4 * count)[:count]
    points, normals = samples.points[selection], model.normals[samples.triangles[selection]]
    is_visible = np.zeros(count, bool)
    for view_direction in sample_sphere_directions(14) @ build_frame_along(normals[0]):
        indices = np.flatnonzero(~is_visible & (normals @ view_direction > 0.25))
        is_visible[indices] = (
            surface.cast(points[indices] + 1e-3 * normals[indices], view_direction).triangles < 0
        )
    return (
        simulate_edge_rounding(points[is_visible], normals[is_visible]) if round_edges else points[is_visible]
    )


def simulate_edge_rounding(points, normals):
    """Average each point with its nearest neighbours on the same side of a wall, as a scanner's spot does."""
    _, neighbours = build_kd_tree(points).query(points, 4)
    is_same_side = np.vecdot(normals[neighbours], normals[:, None])[..., None] > -0.5
    return points[neighbours].mean(axis=1, where=is_same_side)


def add_outliers(points, rng, fraction, sigma_mm):
    """Displace a random `fraction` of `points` by Gaussian noise of `sigma_mm`."""
    is_outlier = rng.random((len(points), 1)) < fraction
    return points + is_outlier * rng.normal(0, sigma_mm, points.shape)


def _convert_to_manifold(model):
    return Manifold(Mesh64(np.array(model.vertices, order="C"), model.triangles.astype(np.uint64)))
