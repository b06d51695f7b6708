"""Locates the limits file of a CAD file. A misnamed one is applied or rejected, never ignored."""

import re
import time
import unicodedata
from functools import lru_cache
from pathlib import Path

from partsight.errors import InputError
from partsight.files.cad.suffixes import CAD_SUFFIXES
from partsight.files.input_file import PathLike

_CAD_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(CAD_SUFFIXES))
# What follows the stem in an unambiguous name. Editors and mail clients append `.txt` or repeat `.toml`.
_APPLIED_ENDING = re.compile(rf"({_CAD_SUFFIX})? *(\.txt)?(\.+toml)+(\.txt)* *")
# What follows the stem of a copy, a descriptive name, a mistyped suffix or a word processor's file.
_LABELS = r"([\W_]+(limits?|tolerances?|copy( \d+)?)|\W*\(\d+\))*"
_MISNAMED_ENDING = re.compile(
    rf"({_CAD_SUFFIX})?{_LABELS}[\W_]+(toml|tml|tom|tmol|otml|tolm){_LABELS}(\.(toml|txt|rtf|docx?|odt))*\W?"
)
# Files with these endings have other uses, so their content decides.
_TEXT_ENDING = re.compile(rf"({_CAD_SUFFIX})?{_LABELS}(\.(txt|ini|cfg|conf|ya?ml|limits))?")
_LIMITS_SETTING = re.compile(
    rb'^\W*(tolerance\s*[=:]\s*[\d.]|class\s*[=:]\s*"?[fmcv]\b|datums\s*[=:]\s*\[|feature\]\])',
    re.IGNORECASE | re.MULTILINE,
)
_HEADER_BYTES = 4096  # A scan can have the same stem and the suffix `.txt`, so only this much is read.
_MAX_COMPARED_BYTES = 1 << 24  # Far beyond any limits file.
_MTIME_RESOLUTION_NS = 2 * 10**9  # FAT's. A directory modified this recently can change at the same mtime.


def find_limits_file(cad: PathLike) -> Path | None:
    """Return the limits file named after `cad`, in any letter case and with any appended `.txt`.

    Raise `InputError` if two such files differ, or if there is none but another seems meant for `cad`.
    """
    cad = Path(cad)
    expected_name, stem = f"{cad.stem}.toml", _normalise_name(cad.stem)
    names = _list_candidate_names(cad)
    endings = {cad.parent / name: _normalise_name(name)[len(stem) :] for name in names}
    if applied := [path for path, ending in endings.items() if _APPLIED_ENDING.fullmatch(ending)]:
        if len({_read_bytes(path) for path in applied}) > 1:
            raise InputError(
                f"{cad.name} has limits files that differ: {' and '.join(path.name for path in applied)}; "
                f"keep one, as {expected_name}."
            )
        return applied[0]
    for path, ending in endings.items():
        if _MISNAMED_ENDING.fullmatch(ending) or (_TEXT_ENDING.fullmatch(ending) and _contains_limits(path)):
            raise InputError(
                f"{path} seems to contain limits for {cad.name}, but is not applied under that name; "
                f"save it as TOML text named {expected_name}, or move it away."
            )
    return None


def _normalise_name(name: str) -> str:
    """Fold letter case, Unicode composition (macOS decomposes accents) and word separators."""
    return re.sub(r"[-_\s]", " ", unicodedata.normalize("NFKC", name).casefold()).lstrip()


def _get_first_word(name: str) -> str:
    return re.split(r"\W", _normalise_name(name), maxsplit=1)[0]


def _list_candidate_names(cad: Path) -> list[str]:
    """Return the names beside `cad` that start with its stem and are not named after another CAD file."""
    stem = _normalise_name(cad.stem)
    try:
        mtime_ns = cad.parent.stat().st_mtime_ns
        is_stable = time.time_ns() - mtime_ns > _MTIME_RESOLUTION_NS
        index_directory = _index_directory if is_stable else _index_directory.__wrapped__
        names = index_directory(cad.parent.absolute(), mtime_ns).get(_get_first_word(cad.stem), {})
    except OSError:  # A directory can allow reading its files and forbid listing them.
        return [f"{cad.stem}.toml"] if cad.with_suffix(".toml").exists() else []
    paths = [Path(name) for name, normalised in names.items() if normalised.startswith(stem)]
    cad_paths = [path for path in paths if path.suffix.lower() in CAD_SUFFIXES]
    # Only a file of the same format is another part; any other is an export or a scan of this one.
    # Where `cad` is not listed, the file system ignores letter case and the listed file is `cad` itself.
    other_stems = {path.stem for path in cad_paths if path.suffix == cad.suffix and cad.name in names} - {
        cad.stem
    }
    return [
        path.name
        for path in paths
        if path not in cad_paths and path.name.partition(".toml")[0] not in other_stems
    ]


@lru_cache(maxsize=8)
def _index_directory(directory: Path, mtime_ns: int) -> dict[str, dict[str, str]]:
    """Map each first word to file names and their normalised forms; `mtime_ns` only keys the cache."""
    index: dict[str, dict[str, str]] = {}
    for name in sorted(path.name for path in directory.iterdir()):
        index.setdefault(_get_first_word(name), {})[name] = _normalise_name(name)
    return index


def _read_bytes(path: Path, max_byte_count: int = _MAX_COMPARED_BYTES) -> bytes:
    """Return up to `max_byte_count` bytes of the limits file `path`, or raise `InputError`."""
    try:
        with path.open("rb") as file:
            return file.read(max_byte_count)
    except OSError as error:
        raise InputError(f"The limits file {path} cannot be read: {error.strerror}.") from None


def _contains_limits(path: Path) -> bool:
    """Return whether the start of the file `path` contains a limits setting."""
    if not path.is_file():
        return False
    # Without its zero bytes, UTF-16 text matches as ASCII does.
    return bool(_LIMITS_SETTING.search(_read_bytes(path, _HEADER_BYTES).replace(b"\0", b"")))
