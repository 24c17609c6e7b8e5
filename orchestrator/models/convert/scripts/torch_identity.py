"""Tells whether a model that is made by code is the one that was converted before.

It is converted again only if its weights, settings, operators or imported code have changed.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

_PLAIN = (bool, int, float, complex, str, type(None), torch.dtype)


def fingerprint(module: Any, examples: Sequence[Any], arguments: Sequence[Any]) -> str:
    """A hash of the weights, the layers' settings, and what the module does with its examples."""
    digest = hashlib.sha256(repr([(each.shape, each.dtype) for each in examples]).encode())
    digest.update(repr([each for each in arguments if isinstance(each, _PLAIN)]).encode())
    covered = []
    for name, layer in module.named_modules():
        public = {key: value for key, value in vars(layer).items() if not key.startswith("_")}
        # A Hugging Face model keeps its settings in an object.
        held = pytree.tree_leaves([public, getattr(public.get("config"), "__dict__", None)])
        settings = [each if isinstance(each, _PLAIN) else getattr(each, "__name__", "") for each in held]
        digest.update(repr((name, type(layer).__name__, settings)).encode())
        tensors = [*layer.parameters(False), *layer.buffers(False), *filter(torch.is_tensor, held)]
        hash_tensors(digest, tensors)
        covered += tensors
    inputs = [each.clone() for each in examples]
    try:
        with torch.no_grad(), _Recorder(digest, [*inputs, *covered]) as recorder:
            recorder.note("return", module(*inputs))
    except Exception as error:  # the export meets it again, and explains it
        digest.update(type(error).__name__.encode())
    return digest.hexdigest()


def hash_tensors(digest: Any, tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        if tensor.layout == torch.strided and not tensor.is_quantized and not tensor.is_meta:
            digest.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy())


class _Recorder(TorchDispatchMode):
    """Hashes each operator with its arguments, since a setting may live anywhere: in a global, say.

    A tensor counts by where it came from, and by its values only if it came from outside.
    """

    supports_higher_order_operators = True

    def __init__(self, digest: Any, known: Sequence[Any]) -> None:
        super().__init__()
        self._digest, self._numbers, self._count = digest, WeakIdKeyDictionary(), 0
        self._number(known)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled, and importing Dynamo takes seconds

    def __torch_dispatch__(
        self, operator: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.note(str(operator), (args, kwargs))
        result = operator(*args, **(kwargs or {}))
        self._number(filter(torch.is_tensor, pytree.tree_leaves(result)))
        return result

    def note(self, step: str, arguments: Any) -> None:
        leaves = pytree.tree_leaves(arguments)
        outside = [each for each in leaves if torch.is_tensor(each) and each not in self._numbers]
        hash_tensors(self._digest, outside)
        self._number(outside)
        shown = [
            f"#{self._numbers[each]}" if torch.is_tensor(each) else each
            for each in leaves
            if isinstance(each, (torch.Tensor, *_PLAIN))
        ]
        self._digest.update(repr((step, shown)).encode())

    def _number(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            self._count += 1
            self._numbers[tensor] = self._count
