"""Extraction of square patches from an image."""

from partsight._jit import kernel
from partsight.marks.array_types import Float32Array, GreyImage


@kernel(allocates=False)
def copy_patch(image: GreyImage, left: int, top: int, side: int, patch: Float32Array) -> None:
    """Copy the `side` x `side` square at (`left`, `top`) into `patch`, replicating the border of `image`."""
    before, end = min(max(-left, 0), side), min(max(image.shape[1] - left, 0), side)
    for row in range(side):
        line, out = image[min(max(top + row, 0), len(image) - 1)], patch[row]
        inside, middle, after = line[left + before :], out[before:end], out[end:side]
        for column in range(before):
            out[column] = line[0]
        for column in range(len(middle)):
            middle[column] = inside[column]
        for column in range(len(after)):
            after[column] = line[-1]
