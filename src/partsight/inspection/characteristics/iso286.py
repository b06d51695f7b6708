"""ISO 286 tolerance classes, such as H7 and g6, for sizes up to 500 mm."""

import re
from bisect import bisect_left

# Every table is in micrometres, by size range. Upper bounds are inclusive.
MAIN_SIZES_MM = (3, 6, 10, 18, 30, 50, 80, 120, 180, 250, 315, 400, 500)
FINE_SIZES_MM = (
    *(3, 6, 10, 14, 18, 24, 30, 40, 50, 65, 80, 100, 120),
    *(140, 160, 180, 200, 225, 250, 280, 315, 355, 400, 450, 500),
)
# IT12 and above are ten times the grade that is five finer.
GRADE_WIDTHS = {
    3: (2, 2.5, 2.5, 3, 4, 4, 5, 6, 8, 10, 12, 13, 15),
    4: (3, 4, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 20),
    5: (4, 5, 6, 8, 9, 11, 13, 15, 18, 20, 23, 25, 27),
    6: (6, 8, 9, 11, 13, 16, 19, 22, 25, 29, 32, 36, 40),
    7: (10, 12, 15, 18, 21, 25, 30, 35, 40, 46, 52, 57, 63),
    8: (14, 18, 22, 27, 33, 39, 46, 54, 63, 72, 81, 89, 97),
    9: (25, 30, 36, 43, 52, 62, 74, 87, 100, 115, 130, 140, 155),
    10: (40, 48, 58, 70, 84, 100, 120, 140, 160, 185, 210, 230, 250),
    11: (60, 75, 90, 110, 130, 160, 190, 220, 250, 290, 320, 360, 400),
}
MIN_GRADE, MAX_GRADE = 4, 18
# The magnitude of a shaft's fundamental deviation: its upper limit for a to h, and its lower for k to u.
FUNDAMENTAL_DEVIATIONS = {
    "a": (
        *(270, 270, 280, 290, 290, 300, 300, 310, 320, 340, 360, 380, 410),
        *(460, 520, 580, 660, 740, 820, 920, 1050, 1200, 1350, 1500, 1650),
    ),
    "b": (
        *(140, 140, 150, 150, 150, 160, 160, 170, 180, 190, 200, 220, 240),
        *(260, 280, 310, 340, 380, 420, 480, 540, 600, 680, 760, 840),
    ),
    "c": (
        *(60, 70, 80, 95, 95, 110, 110, 120, 130, 140, 150, 170, 180),
        *(200, 210, 230, 240, 260, 280, 300, 330, 360, 400, 440, 480),
    ),
    "d": (20, 30, 40, 50, 65, 80, 100, 120, 145, 170, 190, 210, 230),
    "e": (14, 20, 25, 32, 40, 50, 60, 72, 85, 100, 110, 125, 135),
    "f": (6, 10, 13, 16, 20, 25, 30, 36, 43, 50, 56, 62, 68),
    "g": (2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 17, 18, 20),
    "h": (0,) * len(MAIN_SIZES_MM),
    "k": (0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5),
    "m": (2, 4, 6, 7, 8, 9, 11, 13, 15, 17, 20, 21, 23),
    "n": (4, 8, 10, 12, 15, 17, 20, 23, 27, 31, 34, 37, 40),
    "p": (6, 12, 15, 18, 22, 26, 32, 37, 43, 50, 56, 62, 68),
    "r": (
        *(10, 15, 19, 23, 23, 28, 28, 34, 34, 41, 43, 51, 54),
        *(63, 65, 68, 77, 80, 84, 94, 98, 108, 114, 126, 132),
    ),
    "s": (
        *(14, 19, 23, 28, 28, 35, 35, 43, 43, 53, 59, 71, 79),
        *(92, 100, 108, 122, 130, 140, 158, 170, 190, 208, 232, 252),
    ),
    "u": (
        *(18, 23, 28, 33, 33, 41, 48, 60, 70, 87, 102, 124, 144),
        *(170, 190, 210, 236, 258, 284, 315, 350, 390, 435, 490, 540),
    ),
}
# These follow no rule: the magnitude of a shaft's lower limit, and a hole's upper limit.
J_DEVIATIONS = {
    "j5": (2, 2, 2, 3, 4, 5, 7, 9, 11, 13, 16, 18, 20),
    "j6": (2, 2, 2, 3, 4, 5, 7, 9, 11, 13, 16, 18, 20),
    "j7": (4, 4, 5, 6, 8, 10, 12, 15, 18, 21, 26, 28, 32),
    "J6": (2, 5, 5, 6, 8, 10, 13, 16, 18, 22, 25, 29, 33),
    "J7": (4, 6, 8, 10, 12, 14, 18, 22, 26, 30, 36, 39, 43),
    "J8": (6, 10, 12, 15, 20, 24, 28, 34, 41, 47, 55, 60, 66),
}
SIZE_DECIMALS = 3  # A 6 mm hole that a mesh stores as 6.000001 stays in the row "to 6".


def get_fit_deviations(fit: str, size_mm: float) -> tuple[float, float]:
    """Return the lower and upper deviation in mm of the class `fit` at the nominal `size_mm`.

    Capitals are holes. Raise `ValueError` for a class or size that the tables lack.
    """
    match = re.fullmatch(r"([a-z]{1,2}|[A-Z]{1,2}|Js)(\d{1,2})", fit.strip())
    letter, grade = (match[1].lower(), int(match[2])) if match else ("", 0)
    is_known = letter == "js" or letter in FUNDAMENTAL_DEVIATIONS or fit.strip() in J_DEVIATIONS
    if not is_known or not MIN_GRADE <= grade <= MAX_GRADE:
        raise ValueError(f"{fit!r} is not one of the ISO 286 classes a to s and u, in grades 4 to 18")
    if not 0 < (size_mm := round(size_mm, SIZE_DECIMALS)) <= MAIN_SIZES_MM[-1]:
        raise ValueError(f"the ISO 286 class {fit} is tabulated for sizes up to 500 mm, not {size_mm:g} mm")
    width, is_hole = _get_grade_width(grade, size_mm), fit.strip()[0].isupper()
    if letter == "js":
        lower = -width / 2
    elif letter == "j":
        deviation = _look_up_size(J_DEVIATIONS[fit.strip()], size_mm)
        lower = deviation - width if is_hole else -deviation
    elif letter <= "h":
        clearance = _look_up_size(FUNDAMENTAL_DEVIATIONS[letter], size_mm)
        lower = clearance if is_hole else -clearance - width
    elif is_hole:
        lower = _get_upper_hole_deviation(letter, grade, size_mm) - width
    else:
        lower = 0 if letter == "k" and grade > 7 else _look_up_size(FUNDAMENTAL_DEVIATIONS[letter], size_mm)
    return lower / 1000, (lower + width) / 1000


def _get_upper_hole_deviation(letter: str, grade: int, size_mm: float) -> float:
    """Return the upper deviation in µm of a hole of class K to U, from that of the shaft `letter`."""
    interference = _look_up_size(FUNDAMENTAL_DEVIATIONS[letter], size_mm)
    if size_mm <= MAIN_SIZES_MM[0]:
        return -interference
    if (letter, grade) == ("m", 6) and 250 < size_mm <= 315:  # The standard's one exception.
        return -9
    if grade <= (8 if letter <= "n" else 7):
        return _get_grade_width(grade, size_mm) - _get_grade_width(grade - 1, size_mm) - interference
    return 0 if letter in "kn" else -interference


def _get_grade_width(grade: int, size_mm: float) -> float:
    """Return the standard tolerance IT`grade` in µm."""
    if grade in GRADE_WIDTHS:
        return _look_up_size(GRADE_WIDTHS[grade], size_mm)
    return 10 * _get_grade_width(grade - 5, size_mm)


def _look_up_size(row: tuple[float, ...], size_mm: float) -> float:
    """Return the entry of `row` for `size_mm`. The row's length tells which size ranges it uses."""
    return row[bisect_left(MAIN_SIZES_MM if len(row) == len(MAIN_SIZES_MM) else FINE_SIZES_MM, size_mm)]
