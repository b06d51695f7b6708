"""Drawing of the reader's results on an image."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from partsight.marks.mark import LocatedSymbol, Mark, ReadResult

# Okabe-Ito green, vermilion and yellow, which colour-blind viewers can distinguish.
READ_COLOUR = (0, 158, 115)
UNREAD_COLOUR = (213, 94, 0)
WEAK_COLOUR = (240, 228, 66)
MAX_LABEL_LENGTH = 48  # In characters; a longer label would cover neighbouring symbols.


def annotate_reading(rgb: NDArray[np.uint8], reading: ReadResult) -> NDArray[np.uint8]:
    """Return a copy of the (height, width, 3) `rgb` with each symbol of `reading` outlined and labelled."""
    image = Image.fromarray(rgb)
    for mark in reading.marks:
        quality = mark.quality
        prefix = f"Est. {quality.letter} {quality.grade:.1f}: " if quality else ""
        _draw_symbol(image, mark, prefix + mark.text, READ_COLOUR)
        _draw_weak_modules(image, mark)
    for symbol in reading.unread:
        _draw_symbol(image, symbol, symbol.reason.value.partition(":")[0], UNREAD_COLOUR)
    return np.array(image)


def _draw_weak_modules(image: Image.Image, mark: Mark) -> None:
    """Circle the aperture of each weak module of `mark`, in another colour if it is on the wrong side."""
    if mark.quality is None:
        return
    draw, radius = ImageDraw.Draw(image), mark.pixels_per_module * mark.quality.aperture / 2
    for module in mark.quality.weak_modules:
        colour = UNREAD_COLOUR if module.margin < 0 else WEAK_COLOUR
        draw.circle(module.centre, radius, outline=colour, width=max(1, round(radius / 2)))


def _draw_symbol(image: Image.Image, symbol: LocatedSymbol, text: str, colour: tuple[int, int, int]) -> None:
    """Outline `symbol`, thicker along its finder pattern, and draw `text` below it, within `image`."""
    draw = ImageDraw.Draw(image)
    top_left, _, bottom_right, bottom_left = symbol.corners
    side = max(math.dist(bottom_left, top_left), math.dist(bottom_left, bottom_right))
    font_size = max(12, min(round(side / 7), image.height // 25))
    draw.line([*symbol.corners, top_left], colour, max(1, font_size // 12))
    draw.line([top_left, bottom_left, bottom_right], colour, max(3, font_size // 4), "curve")
    label = "".join(
        character if character.isascii() and character.isprintable() else "·" for character in text
    )
    label = label if len(label) <= MAX_LABEL_LENGTH else label[: MAX_LABEL_LENGTH - 3] + "..."
    font = ImageFont.load_default(font_size)
    width = draw.textlength(label, font) + 4
    left = max(0, min(sum(x for x, _ in symbol.corners) / 4 - width / 2, image.width - width))
    top = max(0, min(max(y for _, y in symbol.corners) + font_size / 3, image.height - 1.3 * font_size))
    draw.rectangle((left, top, left + width, top + 1.3 * font_size), colour)
    draw.text((left + 2, top), label, "white", font)
