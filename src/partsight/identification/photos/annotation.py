"""Draw each object's part name and fitted outline on a photo."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from partsight.identification.identity import Identity
from partsight.imaging.array_types import RgbImage

# From the Okabe-Ito palette, which colour-blind viewers can distinguish.
STATUS_COLOURS = {"identified": (0, 158, 115), "ambiguous": (0, 114, 178), "unknown": (213, 94, 0)}
MAX_LABEL_LENGTH = 40  # Characters. Longer labels would cover neighbouring objects.
TEXT_LINES_PER_IMAGE = 45  # Scales the font with the image.


def annotate_identities(rgb: RgbImage, identities: Sequence[Identity]) -> RgbImage:
    """Return a copy of the (h, w, 3) `rgb` with the label and outline of each of `identities`.

    An unknown object gets its bounding box instead of an outline.
    """
    image = Image.fromarray(rgb)
    draw = ImageDraw.Draw(image)
    font_size_px = max(
        11, max(image.size) // TEXT_LINES_PER_IMAGE // 2 + min(image.size) // TEXT_LINES_PER_IMAGE // 2
    )
    located = [(identity, identity.box) for identity in identities if identity.box is not None]
    for identity, box in located:
        colour, line_width_px = STATUS_COLOURS[identity.status], max(1, font_size_px // 7)
        if identity.outline is None or identity.status == "unknown":
            draw.rectangle(box, outline=colour, width=line_width_px)
        else:
            points = [(x, y) for x, y in identity.outline.tolist()]
            draw.line([*points, points[0]], colour, line_width_px, "curve")
    font = ImageFont.load_default(font_size_px)
    for identity, (x0, y0, x1, _) in located:
        label = _format_label(identity)
        label_width_px = draw.textlength(label, font) + 4
        left = max(0, min((x0 + x1 - label_width_px) / 2, image.width - label_width_px))
        top = max(0, y0 - 1.5 * font_size_px)
        draw.rectangle(
            (left, top, left + label_width_px, top + 1.3 * font_size_px), STATUS_COLOURS[identity.status]
        )
        draw.text((left + 2, top), label, "white", font)
    return np.array(image)


def _format_label(identity: Identity) -> str:
    """Return the part name, the best candidate followed by "?" if ambiguous, or else the status."""
    if identity.part is not None:
        return _truncate_name(identity.part)
    if identity.status == "ambiguous" and identity.candidates:
        return f"{_truncate_name(identity.candidates[0].part)}?"
    return identity.status


def _truncate_name(name: str) -> str:
    """Return `name` limited to `MAX_LABEL_LENGTH` and to the characters of the built-in font.

    The suffix is kept, because names from one directory share a prefix.
    """
    name = "".join(
        character if character.isascii() and character.isprintable() else "·" for character in name
    )
    return name if len(name) <= MAX_LABEL_LENGTH else "..." + name[3 - MAX_LABEL_LENGTH :]
