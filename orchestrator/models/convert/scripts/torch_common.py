"""A PyTorch module or exported program, as something to export and to run."""

import functools
import inspect
import random
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from .common import Feed, Loaded, RefusalError, gist, refusing, unsupported
from .torch_identity import fingerprint

FRAMEWORK = f"PyTorch {torch.__version__.partition('+')[0]}"
_OPSET = 20  # has Gelu, and still spells attention out


def seed() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def from_module(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], shapes: Any) -> Loaded:
    """Wrap a module to be exported and run. `shapes` resizes the example inputs that it names."""
    leaves, structure = pytree.tree_flatten((tuple(args), dict(kwargs)))
    places = [place for place, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    names = [name for place, name in enumerate(_names(module, args, kwargs)) if place in places]
    if not places:
        raise RefusalError("has no tensor among its example inputs; return (model, torch.randn(...))")
    examples = [_resized(leaves[place], shapes.get(name)) for place, name in zip(places, names, strict=True)]

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *tensors: Any) -> Any:
            given = dict(zip(places, tensors, strict=True))
            args, kwargs = pytree.tree_unflatten([given.get(*each) for each in enumerate(leaves)], structure)
            return tuple(_tensors(self.model(*args, **kwargs)))

    flat = Flat().eval()
    batch = next((len(each) for each in examples if each.ndim > 1), None)
    batched = [each.ndim > 0 and len(each) == batch for each in examples]

    def run(feed: Feed) -> list[Any]:
        with torch.no_grad():
            return _arrays(flat(*(torch.tensor(feed[name]) for name in names)))

    def export(out: Path) -> None:
        shown = ", ".join(f"{n}={'x'.join(map(str, e.shape))}" for n, e in zip(names, examples, strict=True))
        with refusing(f"fails in PyTorch on {shown}", "give inputs that it takes, with --shape"):
            if not run({name: each.numpy() for name, each in zip(names, examples, strict=True)}):
                raise RefusalError("returns no tensor; return one, or a tuple or dict of them")
        _to_onnx(_traced(flat, examples, batched), out, names, batched)

    sizes = {"batch": batch} if batch else {}
    identity = fingerprint(flat, examples, leaves)
    return Loaded(
        FRAMEWORK, export, run, {}, sizes, identity, format="pt2", save=functools.partial(_save, flat, names)
    )


def from_program(program: Any) -> Loaded:
    graphs = [each.graph for each in program.graph_module.modules() if hasattr(each, "graph")]
    if training := [node.target for graph in graphs for node in graph.nodes if _trains(node)]:
        raise RefusalError(
            f"was exported in training mode ({training[0]}), which is not what inference runs; "
            "export model.eval()"
        )
    inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]

    names = [each.name for each in inputs if not hasattr(each, "value")]

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = program.module()

        def forward(self, *tensors: Any) -> Any:
            given = dict(zip(names, tensors, strict=True))
            # An argument that has a value was fixed by the export.
            leaves = [each.value if hasattr(each, "value") else given[each.name] for each in inputs]
            args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
            outputs = pytree.tree_leaves(self.model(*args, **kwargs))
            return tuple(torch.as_tensor(each) for each in outputs if each is not None)

    def run(feed: Feed) -> list[Any]:
        with torch.no_grad():
            return _arrays(Flat()(*(torch.tensor(feed[name]) for name in names)))

    def save(feed: Feed, out: Path, precision: str) -> None:
        _save(Flat(), names, feed, out, precision)

    return Loaded(FRAMEWORK, lambda out: _to_onnx(program, out, names), run, format="pt2", save=save)


class _ForTensorCores(torch.nn.Module):
    """A model in `dtype` and channels-last, whose inputs and outputs stay float32, as those of ours do."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self.model = model._apply(self._inside)
        for part in model.modules():  # tensors that are neither parameters nor buffers
            vars(part).update(
                {key: self._inside(each) for key, each in vars(part).items() if torch.is_tensor(each)}
            )

    def forward(self, *tensors: Any) -> Any:
        outputs = self.model(*map(self._inside, tensors))
        return tuple(each.float().contiguous() if each.dtype == self._dtype else each for each in outputs)

    def _inside(self, tensor: Any) -> Any:
        layout = torch.channels_last if tensor.ndim == 4 else torch.preserve_format
        return tensor.to(self._dtype, memory_format=layout) if tensor.dtype == torch.float32 else tensor


def _save(flat: Any, names: Sequence[str], feed: Feed, out: Path, precision: str) -> None:
    tensors = tuple(torch.tensor(feed[name]) for name in names)
    if precision != "fp32":
        flat = _ForTensorCores(
            flat, {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision, torch.float32)
        )
    program = torch.export.export(flat, tensors, strict=False)
    program.example_inputs = None
    with out.open("wb") as file:
        torch.export.save(program, file)


def _trains(node: Any) -> bool:
    """Whether it drops values at random, or learns a batch's statistics."""
    schema = getattr(node.target, "_schema", None)
    if not schema or not re.search("dropout|batch_norm", schema.name):
        return False
    given = dict(zip((each.name for each in schema.arguments), node.args, strict=False)) | dict(node.kwargs)
    return bool(
        (given.get("train") and given.get("p")) or (given.get("training") and given.get("running_mean"))
    )


def _traced(flat: Any, examples: Sequence[Any], batched: Sequence[bool]) -> Any:
    """Export a module, with a dynamic batch if it allows one. Tracing takes a size of 1 for a constant."""
    pairs = list(zip(examples, batched, strict=True))
    doubled = tuple(torch.cat([each, each]) if grows and len(each) == 1 else each for each, grows in pairs)
    dynamic = tuple({0: torch.export.Dim.DYNAMIC} if grows else None for grows in batched)
    try:
        return torch.export.export(flat, doubled, dynamic_shapes=(dynamic,), strict=False)
    except Exception:
        fix = "remove control flow that depends on the data, or export it to ONNX yourself"
        with refusing("cannot be traced by torch.export", fix):
            return torch.export.export(flat, tuple(examples), strict=False)


def _to_onnx(program: Any, out: Path, names: Sequence[str], batched: Sequence[bool] = ()) -> None:
    try:
        exported = torch.onnx.export(program, input_names=names, opset_version=_OPSET, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if missing := re.findall(r"No ONNX function found for <\w+\(op='([^']+)'", str(cause)):
            raise unsupported(missing, "PyTorch's ONNX export") from error
        raise RefusalError(
            f"cannot be converted to ONNX ({gist(cause)}); change the model until torch.onnx.export takes it"
        ) from error
    for value, grows in zip(exported.model.graph.inputs, batched, strict=False):
        if grows and not isinstance(value.shape[0], int):
            value.shape = type(value.shape)(["batch", *value.shape[1:]])
    exported.save(out, external_data=False)


def _names(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """A name for each leaf of the arguments, after the parameters of `forward`."""
    parameters = inspect.signature(module.forward).parameters.values()
    known = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    named = {known[place] if place < len(known) else f"input{place}": arg for place, arg in enumerate(args)}
    paths = pytree.tree_flatten_with_path(named | dict(kwargs))[0]
    return ["_".join(re.findall(r"\w+", pytree.keystr(path))) for path, _ in paths]


def _resized(example: Any, shape: Sequence[int] | None) -> Any:
    example = example.detach().cpu()
    if shape and len(shape) == example.ndim:  # orch itself explains a wrong rank
        return torch.tensor(np.resize(example.numpy(), shape))
    return example.clone()  # one tensor that is given twice would be traced as one input


def _tensors(result: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(result) if torch.is_tensor(leaf)]


def _arrays(tensors: Sequence[Any]) -> list[Any]:
    return [tensor.detach().numpy() for tensor in tensors]
