"""Reads the file named by --inputs. Nothing is unpickled, and sizes are checked before data is read."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.lib import format as npy
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from orchestrator.errors import InputError, suggestion
from orchestrator.models.inputs import pixels
from orchestrator.models.inputs.generate import Role
from orchestrator.models.inputs.shapes import MAX_INPUT_BYTES
from orchestrator.text import listed, one_line, quoted
from orchestrator.values import TensorSpec

_SAVE = "save the arrays with numpy.savez(FILE, NAME=array)"
_DAMAGE = (
    *(ValueError, TypeError, KeyError, EOFError, SyntaxError, RuntimeError, OverflowError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error, DecodeError),
)


class _RefusedError(Exception):
    """The inputs are refused. The text ends a sentence that begins with the file's name."""


def read_inputs(path: Path, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """An array for each of the model's inputs."""
    try:
        if not path.is_file():
            raise _RefusedError(f"is not a file; check the path, and {_SAVE}")
        with path.open("rb") as file:
            head = file.read(64)
            file.seek(0)
            if head.startswith(b"PK"):
                return _archive(file, names)
            if pixels.is_image(path):
                raise _RefusedError(f"is an image, which this model cannot be given; {_SAVE}")
            if b"version https://git-lfs" in head:
                raise _RefusedError("is a Git LFS pointer; fetch the file with: git lfs pull")
            array = _array(file, MAX_INPUT_BYTES) if head.startswith(npy.MAGIC_PREFIX) else _tensor(path)
        if len(names) > 1:
            raise _RefusedError(f"holds one array, but the model takes {listed(names)}; {_SAVE}")
        return {names[0]: array}
    except _RefusedError as error:
        problem = str(error)
    except OSError as error:
        problem = f"cannot be read: {one_line(error.strerror or error)}; check the file and its permissions"
    except _DAMAGE:
        problem = f"is damaged, or is not an .npz, .npy or ONNX tensor file, or an image; {_SAVE}"
    raise InputError(f"--inputs {quoted(path)} {problem}")


def fitted(array: NDArray[Any], spec: TensorSpec, batch_axes: Sequence[int], role: Role) -> NDArray[Any]:
    """The array in the input's type, with its samples repeated or cut to fill the batch."""
    what = f"{quoted(spec.name)} in --inputs"
    with np.errstate(all="ignore"):
        values = array.astype(spec.dtype, copy=False)
    if not np.isfinite(values).all():
        raise InputError(f"{what} has values that are NaN or infinite as {spec.dtype}; give finite ones")
    if values.dtype.kind != "f" and not np.array_equal(values, array):
        raise InputError(
            f"{what} has {array.dtype.name} values that {spec.dtype} cannot hold; save it as {spec.dtype}"
        )
    if role.limit and values.size and (int(values.max()) >= role.limit or int(values.min()) < -role.limit):
        raise InputError(f"{what} indexes past the end of a table; keep its values below {role.limit}")
    for axis in batch_axes:
        values = values.take(np.arange(spec.shape[axis]), axis, mode="wrap")
    return values


def _archive(file: IO[bytes], names: Sequence[str]) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(file) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        in_order = [f"arr_{place}" for place in range(len(names))]
        if set(members) == set(in_order) != set(names):
            members = {name: members[key] for name, key in zip(names, in_order, strict=True)}
        for key in members:
            if key not in names:
                raise _RefusedError(
                    f"has an array {quoted(key)} that is not an input{suggestion(key, names)}; "
                    f"name the arrays: {listed(names)}"
                )
        if missing := [name for name in names if name not in members]:
            raise _RefusedError(f"has no array for {listed(missing)}; give one for every input")
        arrays, room = {}, MAX_INPUT_BYTES
        for name in names:
            with archive.open(members[name]) as member:
                arrays[name] = _array(member, room)
            room -= arrays[name].nbytes
        return arrays


def _array(file: IO[bytes], room: int) -> NDArray[Any]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    _check_dtype(dtype)
    _check_size(abs(math.prod(shape)) * dtype.itemsize, room)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _tensor(path: Path) -> NDArray[Any]:
    _check_size(path.stat().st_size, MAX_INPUT_BYTES)
    tensor = TensorProto()
    tensor.ParseFromString(path.read_bytes())
    if tensor.data_location == TensorProto.EXTERNAL:
        raise _RefusedError(f"keeps its values in another file; {_SAVE}")
    array = numpy_helper.to_array(tensor)
    _check_dtype(array.dtype)
    return array


def _check_dtype(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biuf":
        what = "Python objects, which are never unpickled" if dtype.hasobject else f"{dtype.name} values"
        raise _RefusedError(f"holds {what}; save arrays of floats, integers or booleans")


def _check_size(size: int, room: int) -> None:
    if size > room:
        raise _RefusedError("holds more than the limit of 1 GB; save fewer samples")
