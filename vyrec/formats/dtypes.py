"""NumPy's type for each plain format."""

import numpy as np

NUMPY_NAMES = {"f32": "float32", "f16": "float16", "u32": "uint32"}
ML_DTYPES_NAMES = {"bf16": "bfloat16", "f8_e4m3": "float8_e4m3fn", "f8_e8m0": "float8_e8m0fnu"}


def dtype_of(format: str) -> np.dtype:
    if format in NUMPY_NAMES:
        return np.dtype(NUMPY_NAMES[format])
    import ml_dtypes  # It takes most of a second, and a compile never needs it.

    return np.dtype(getattr(ml_dtypes, ML_DTYPES_NAMES[format]))
