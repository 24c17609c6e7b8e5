"""Where a library's weights go: inside it, or into files that are named by their content."""

from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax

from orch_worker.protocol import file_name
from orch_worker.weights import PARAMETER
from orchestrator.compiler.graph.ir import Array
from orchestrator.values import Blob

_SMALLEST_APART = 256 << 10  # bytes; a file costs a worker more than a smaller copy would


class Weights:
    """With a `folder`, each large tensor is written there as it comes, and is a parameter of `main`."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self.parameters: dict[Blob, Any] = {}

    def beside(self) -> "Weights":
        """Those of another function. What both pack alike is one file."""
        return Weights(self._folder)

    def value(self, array: Array, opaque: bool = False) -> Any:
        """Integers stay inside, since TVM's converter may look into them, unless they are `opaque` to it."""
        array = np.asarray(array, order="C")
        if self._folder is None or array.nbytes < _SMALLEST_APART or not (opaque or array.dtype.kind == "f"):
            return relax.const(tvm.runtime.tensor(array))  # given an array, TVM narrows 64-bit types to 32
        np.save(draft := self._folder / "weights.npy", array)  # its header keeps the values aligned
        found = Blob.of(draft)
        blob = Blob(draft.replace(self._folder / file_name(found.sha256)), found.sha256, found.size)
        kind = relax.TensorType(array.shape, array.dtype.name)
        return self.parameters.setdefault(blob, relax.Var(PARAMETER + blob.sha256, kind))
