"""The peak speed of common accelerators, against which FLOP utilization is measured."""

import re

_DTYPES = ("float32", "tf32", "float16", "bfloat16")

# TFLOP/s without sparsity, in the order of _DTYPES. The first pattern that matches a device's name counts.
_PEAKS: dict[str, tuple[float | None, ...]] = {
    r"MIG|GRID|H[12]00 NVL": (None, None, None, None),  # A share of a GPU, or a variant that is not listed.
    r"H100 PCIe": (51.2, 378, 756, 756),
    r"H100 80GB HBM3|H100 SXM\d?|H200": (66.9, 494.7, 989.4, 989.4),
    r"A100": (19.5, 156, 312, 312),
    r"A40": (37.4, 74.8, 149.7, 149.7),
    r"A10": (31.2, 62.5, 125, 125),
    r"L40S": (91.6, 183, 362, 362),
    r"L4": (30.3, 60, 121, 121),
    r"V100-SXM2": (15.7, None, 125, None),
    r"V100-PCIE": (14, None, 112, None),
    r"T4": (8.1, None, 65, None),
}


def known_peak(device_name: str, dtype: str) -> float | None:
    """FLOPs a second for matrix products in `dtype`, or None if either is not known.

    `device_name` is the driver's, such as "NVIDIA A100-SXM4-80GB".
    """
    for pattern, peaks in _PEAKS.items():
        if re.search(rf"\b({pattern})\b", device_name):
            peak = dict(zip(_DTYPES, peaks, strict=True)).get(dtype)
            return None if peak is None else peak * 1e12
    return None
