"""Imports TVM without ml_dtypes, which is optional, unused here, and half of the import's time."""

import sys

sys.modules.setdefault("ml_dtypes", None)  # type: ignore[arg-type]
try:
    import tvm  # noqa: F401
finally:
    if sys.modules["ml_dtypes"] is None:
        del sys.modules["ml_dtypes"]
