"""Optional evidence from a pretrained model: whether a photo's patches resemble those of a posed part."""

import os
from dataclasses import replace

import cv2
import numpy as np

from partsight._threads import map_in_threads
from partsight.identification.photos.clutter.patch_encoder import (
    GRID_SIDE,
    IMAGE_SIDE_PX,
    PatchEncoder,
    load_patch_encoder,
)
from partsight.identification.photos.clutter.poses.verification import Hypothesis, create_camera
from partsight.identification.photos.clutter.scene import Scene
from partsight.identification.photos.clutter.selection import Instance
from partsight.identification.photos.verification.object_crop import CropWindow
from partsight.imaging.array_types import Floats

MODEL_VARIABLE = "PARTSIGHT_PHOTO_MODEL"
MIN_RESCORED_PROBABILITY = 0.03  # No similarity makes a less probable instance identified.
WINDOW_FACTOR = 1.2  # Times the silhouette's longer side, so that its whole outline has patches.
LIGHT_DIRECTION = np.array([0.2, -0.45, -0.87])  # In the camera frame: from above the camera.
AMBIENT_LEVEL, DIFFUSE_LEVEL = 0.3, 0.9  # Their sum exceeds 1, since the photo's median colour is shaded.
MIN_COLOUR_LEVEL = 120  # A darker part is brightened, so that its shading shows.
DARK_BACKGROUND, LIGHT_BACKGROUND = 40, 190  # The one farther from the part's colour is used.
BLUR_SIGMA_PX = 0.7  # Antialiases the rendering.


def rescore_instances(scene: Scene, instances: list[Instance]) -> list[Instance]:
    """Return `instances` with the evidence of the model that `MODEL_VARIABLE` names, if it is set."""
    if not (source := os.environ.get(MODEL_VARIABLE)):
        return instances
    encoder = load_patch_encoder(source)

    def rescore_instance(instance: Instance) -> Instance:
        if instance.known_probability <= MIN_RESCORED_PROBABILITY:
            return instance
        features = np.append(instance.features, measure_patch_similarities(encoder, scene, instance.best))
        return replace(instance, features=features, perceptron_name="instance_with_patches")

    return map_in_threads(rescore_instance, instances)


def measure_patch_similarities(encoder: PatchEncoder, scene: Scene, hypothesis: Hypothesis) -> Floats:
    """Return two mean cosines between the patch features of the photo and of a rendering of `hypothesis`.

    The first is of the features, and the second of their differences from the object's mean.
    """
    mask, corner = hypothesis.resample_mask(hypothesis.states > 0)
    top_left, size = np.reshape(cv2.boundingRect(mask.view(np.uint8)), (2, 2))
    side_px = WINDOW_FACTOR * size.max()
    window = CropWindow(
        (corner + top_left + (size - side_px) / 2).astype(int),
        np.full(2, IMAGE_SIDE_PX),
        IMAGE_SIDE_PX / side_px,
    )
    photo, camera = window.crop_image(scene.pyramid.photo)[0], create_camera(scene, window, hypothesis.pose)
    mesh = hypothesis.template.fine_mesh
    raster = mesh.render_edges(camera)[0]
    if not raster.mask.any():
        return np.zeros(2)
    normals = mesh.normals[raster.triangle[raster.mask]] @ camera.pose[:3, :3].T
    cosines = -np.sign(normals[:, 2]) * (normals @ LIGHT_DIRECTION)
    colour = np.median(photo[raster.mask], axis=0) + 1
    colour *= max(MIN_COLOUR_LEVEL / colour.max(), 1)
    is_light = colour.mean() > (DARK_BACKGROUND + LIGHT_BACKGROUND) / 2
    rendering = np.full_like(photo, DARK_BACKGROUND if is_light else LIGHT_BACKGROUND)
    rendering[raster.mask] = np.outer(AMBIENT_LEVEL + DIFFUSE_LEVEL * cosines.clip(0, 1), colour).clip(0, 255)
    features = encoder.encode_images(np.array([photo, cv2.GaussianBlur(rendering, (0, 0), BLUR_SIGMA_PX)]))
    areas = raster.mask.reshape(GRID_SIDE, -1, GRID_SIDE, IMAGE_SIDE_PX // GRID_SIDE).sum(axis=(1, 3)).ravel()
    weights = areas / areas.sum()
    variants = np.array([features, features - (weights @ features)[:, None]])
    variants /= np.linalg.norm(variants, axis=-1, keepdims=True) + 1e-9
    return np.asarray(np.vecdot(variants[:, 0], variants[:, 1]) @ weights)
