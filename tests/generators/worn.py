"""Seeded registers of payloads, and simulated reader output for intact and worn marks."""

from collections import defaultdict
from collections.abc import Mapping

import cv2
import numpy as np
import zint
from numpy.typing import NDArray

from partsight.catalogue.mark_registry import PayloadSeries
from partsight.marks.codec.encodation import decode_codewords
from partsight.marks.mark import FailureReason, Mark, Polarity, UnreadSymbol
from partsight.marks.writing import extract_data_codewords, write_symbol

_CHARACTERS = list("ABCDEFGHJKLMNPQRSTUVWXYZ0123456789")
FORMATS = ("counted", "scattered", "lettered", "gs1", "envelope")


def generate_payloads(
    payload_format: str, part_count: int, payloads_per_part: int, rng: np.random.Generator
) -> tuple[dict[str, str], dict[str, str]]:
    """Return two mappings from payload to part: registered ones, and unregistered siblings.

    A sibling differs from a registered payload only in its last digit.
    """
    registered, unregistered = {}, {}
    for part in map(str, rng.choice(9 * 10**7, part_count, replace=False) + 10**7):
        if payload_format == "scattered":
            stems = [f"{stem:07}" for stem in rng.choice(10**7, payloads_per_part, replace=False)]
        elif payload_format == "lettered":
            stems = ["".join(row) for row in rng.choice(_CHARACTERS, (payloads_per_part, 7))]
        else:
            stems = [
                f"{stem:07}"
                for stem in rng.integers(10**6, 9 * 10**6) + np.arange(-(-payloads_per_part // 9))
            ]
        per_stem = -(-payloads_per_part // len(stems))
        for stem, digits in zip(stems, np.argsort(rng.random((len(stems), 10))).tolist(), strict=True):
            registered |= {
                _format_payload(payload_format, part, f"{stem}{digit}"): part for digit in digits[:per_stem]
            }
            unregistered[_format_payload(payload_format, part, f"{stem}{digits[-1]}")] = part
    return registered, {payload: part for payload, part in unregistered.items() if payload not in registered}


def _format_payload(payload_format: str, part: str, serial: str) -> str:
    if payload_format == "gs1":
        return f"240{part}\x1d21{serial}"
    if payload_format == "envelope":
        return f"[)>\x1e06\x1d1PBRACKET-{part}\x1dS{serial}\x1e\x04"
    return f"P{part}/S{serial}"


def write_marked_symbol(payload: str, payload_format: str, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Encode `payload` with a random one of zint's two encoders, in the smallest square or the next."""
    settings = {"fast": bool(rng.integers(2))}
    if payload_format == "gs1":
        payload = "[240]" + payload[3:].replace("\x1d21", "[21]")
        settings["input_mode"] = zint.InputMode.GS1
    modules = write_symbol(payload, **settings)
    larger = (len(modules) + 2,) * 2
    return write_symbol(payload, larger, **settings) if rng.random() < 0.5 else modules


def build_series(registered: Mapping[str, str]) -> list[PayloadSeries]:
    """Return the register's series for `registered`, a mapping from payload to part."""
    grouped = defaultdict(list)
    for payload, part in registered.items():
        grouped[len(payload.encode()), part].append(payload.encode())
    return [
        PayloadSeries(part, np.frombuffer(b"".join(sorted(payloads)), np.uint8).reshape(-1, length))
        for (length, part), payloads in sorted(grouped.items())
    ]


def simulate_worn_modules(
    modules: NDArray[np.bool_], lost_fraction: float, rng: np.random.Generator, damage: str = "erased"
) -> NDArray[np.float32]:
    """Return `modules` as noisy, padded, randomly rotated soft modules with `lost_fraction` lost in patches.

    `damage` sets the lost modules to background ("erased"), foreground ("stained") or random ("randomised").
    """
    wear_field = cv2.GaussianBlur(
        rng.normal(size=modules.shape), (0, 0), min(modules.shape) / rng.uniform(4, 8)
    )
    lost = {"erased": False, "stained": True, "randomised": rng.random(modules.shape) < 0.5}[damage]
    remaining = np.where(wear_field > np.quantile(wear_field, lost_fraction), modules, lost)
    soft_modules = 2.0 * np.pad(remaining, rng.integers(3, 12, (2, 2))) - 1
    soft_modules += rng.normal(0, 0.25, soft_modules.shape)
    return np.rot90(soft_modules.T if rng.random() < 0.1 else soft_modules, rng.integers(4)).astype(
        np.float32
    )


def make_decoded_mark(payload: bytes | str, **settings: object) -> Mark:
    """Return the `Mark` for an undamaged symbol of `payload`, written with zint's `settings`."""
    modules = write_symbol(payload, **settings)
    message = decode_codewords(extract_data_codewords(modules))
    return Mark(
        **_build_symbol_fields(2.0 * modules - 1),
        message=message,
        mirrored=False,
        unused_error_correction=1.0,
    )


def make_unread_symbol(soft_modules: NDArray[np.float32]) -> UnreadSymbol:
    """Return the `UnreadSymbol` for a grid of `soft_modules` that failed to decode."""
    return UnreadSymbol(
        **_build_symbol_fields(soft_modules[:16, :16]),
        reason=FailureReason.DAMAGE,
        padded_soft_modules=soft_modules,
    )


def _build_symbol_fields(soft_modules: NDArray[np.floating]) -> dict[str, object]:
    return {
        "corners": ((10.0, 10.0), (110.0, 10.0), (110.0, 110.0), (10.0, 110.0)),
        "size": soft_modules.shape,
        "polarity": Polarity.DARK,
        "soft_modules": soft_modules.astype(np.float32),
        "contrast": 0.5,
        "pixels_per_module": 6.0,
    }
