"""Greyscale frames from a GenICam camera (GigE Vision, USB3 Vision), through its vendor's GenTL producer."""

import os
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partsight.errors import InputError
from partsight.files.images.video import VideoFrame

PRODUCER_PATH_VARIABLE = "GENICAM_GENTL64_PATH"  # Vendors' installers set it.
FRAME_TIMEOUT_S = 10  # For a free-running camera; one with a hardware trigger may be idle for any time.
_PREFIX = "genicam:"
_POLL_INTERVAL_S = 0.2  # Bounds the delay of a stop.
_BUFFER_COUNT = 16  # Holds a burst of hardware triggers.
# In order of preference, with the OpenCV conversion of each.
_CONVERSION_BY_PIXEL_FORMAT = {
    "Mono8": None,
    "BayerRG8": "COLOR_BayerRGGB2GRAY",
    "BayerGR8": "COLOR_BayerGRBG2GRAY",
    "BayerGB8": "COLOR_BayerGBRG2GRAY",
    "BayerBG8": "COLOR_BayerBGGR2GRAY",
}


def is_genicam(name: str) -> bool:
    return name.startswith(_PREFIX)


def read_genicam_frames(name: str, is_stopped: Callable[[], bool]) -> Iterator[VideoFrame]:
    """Yield frames from the camera `name` until `is_stopped()`.

    `name` is `genicam:SERIAL`, or `genicam:` for the only camera. The camera keeps its exposure, region and
    trigger settings.
    """
    if find_spec("harvesters") is None:
        raise InputError(f"{name} needs partsight installed with its `genicam` extra.")
    from genicam.genapi import GenericException as GenApiError
    from genicam.gentl import GenericException as GenTlError
    from harvesters.core import Harvester

    try:
        with Harvester() as harvester:
            for producer in _find_producers():
                harvester.add_file(str(producer))
            harvester.update()
            with harvester.create(_find_device_index(name, harvester.device_info_list)) as acquirer:
                yield from _acquire_frames(name, acquirer, is_stopped)
    except (GenApiError, GenTlError) as error:
        raise InputError(
            f"{name} failed ({error}); check its cable, and close programs that use it."
        ) from error


def _find_producers() -> list[Path]:
    """Return the `.cti` files in the directories of `PRODUCER_PATH_VARIABLE`."""
    directories = filter(None, os.environ.get(PRODUCER_PATH_VARIABLE, "").split(os.pathsep))
    if producers := [path for directory in directories for path in sorted(Path(directory).glob("*.cti"))]:
        return producers
    raise InputError(
        f"No GenTL producer was found; set {PRODUCER_PATH_VARIABLE} to the vendor's .cti directory."
    )


def _find_device_index(name: str, devices: list[Any]) -> int:
    """Return the index in `devices` of the camera `name`. Several producers may list one camera."""
    serials = [str(device.serial_number) for device in devices]
    requested_serial = name.removeprefix(_PREFIX)
    if requested_serial in serials:
        return serials.index(requested_serial)
    if not requested_serial and len(set(serials)) == 1:
        return 0
    available = ", ".join(_PREFIX + serial for serial in dict.fromkeys(serials)) or "none"
    raise InputError(f"{name} does not name one camera; the connected cameras are: {available}.")


def _acquire_frames(name: str, acquirer: Any, is_stopped: Callable[[], bool]) -> Iterator[VideoFrame]:
    """Select an 8-bit pixel format on `acquirer`, start it, and yield its frames until `is_stopped()`."""
    features = acquirer.remote_device.node_map
    offered_formats = features.PixelFormat.symbolics
    pixel_format = next((item for item in _CONVERSION_BY_PIXEL_FORMAT if item in offered_formats), None)
    if pixel_format is None:
        raise InputError(
            f"{name} offers only {', '.join(offered_formats)}; Mono8 or 8-bit Bayer is required."
        )
    if features.PixelFormat.value != pixel_format:
        features.PixelFormat.value = pixel_format
    has_hardware_trigger = "TriggerMode" in dir(features) and features.TriggerMode.value == "On"
    acquirer.num_buffers = max(_BUFFER_COUNT, acquirer.min_num_buffers)
    acquirer.start()
    start_time = last_frame_time = time.monotonic()
    number = 0
    while not is_stopped():
        if (buffer := acquirer.try_fetch(timeout=_POLL_INTERVAL_S)) is not None:
            with buffer:
                grey = _copy_grey_pixels(buffer.payload.components[0], pixel_format)
            number, last_frame_time = number + 1, time.monotonic()
            yield VideoFrame(number, last_frame_time - start_time, grey)
        elif not has_hardware_trigger and time.monotonic() - last_frame_time > FRAME_TIMEOUT_S:
            raise InputError(f"{name} delivered no frame for {FRAME_TIMEOUT_S} s; check its cable.")


def _copy_grey_pixels(component: Any, pixel_format: str) -> NDArray[np.uint8]:
    """Return a (h, w) copy of the image `component`, whose buffer the producer reuses."""
    import cv2

    pixels = np.array(component.data.reshape(component.height, -1)[:, : component.width], np.uint8)
    conversion = _CONVERSION_BY_PIXEL_FORMAT[pixel_format]
    return np.asarray(cv2.cvtColor(pixels, getattr(cv2, conversion)), np.uint8) if conversion else pixels
