"""The operators of language models, as transformers calls them with a static cache."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _rms_norm(x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return F.rms_norm(x, x.shape[axis:], scale, epsilon)


def _skip_norm(x: Tensor, skip: Tensor, scale: Tensor, epsilon: float = 1e-12) -> tuple[Any, ...]:
    total = x + skip
    return _rms_norm(total, scale, epsilon=epsilon), None, None, total


def _turned(x: Tensor, tables: Any, interleaved: int) -> Tensor:
    """Rotate (batch, heads, tokens, size), given a row of each table for each token."""
    (cos, sin), half = tables, tables[0].shape[-1]
    a, b = x[..., : 2 * half].unflatten(-1, (half, 2) if interleaved else (2, half)).unbind(interleaved - 2)
    turned = torch.stack((a * cos - b * sin, b * cos + a * sin), interleaved - 2).flatten(-2)
    return turned if 2 * half == x.shape[-1] else torch.cat((turned, x[..., 2 * half :]), -1)


def _rotary(
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    size = x.shape[-1] // num_heads if num_heads else 2 * cos.shape[-1]
    heads = x if x.ndim == 4 else _heads(x, size)
    turned = _turned(heads, [each[places].unsqueeze(1) for each in (cos, sin)], interleaved)
    return turned if x.ndim == 4 else turned.transpose(1, 2).flatten(2)


def _heads(x: Tensor, size: int) -> Tensor:
    return x if x.ndim == 4 else x.unflatten(-1, (-1, size)).transpose(1, 2)


def _split(sides: tuple[Any, ...], shared: int, size: int, tables: Any, interleaved: int) -> list[Tensor]:
    """The heads of the queries, keys and values, which may come as one tensor, rotated by any `tables`."""
    if sides[1] is not None:
        query, key, value = (_heads(each, size) for each in sides)
        return [*(_turned(x, tables, interleaved) if tables else x for x in (query, key)), value]
    whole = _heads(sides[0], size)
    both = _turned(whole[:, :-shared], tables, interleaved) if tables else whole[:, :-shared]
    return [both[:, :-shared], both[:, -shared:], whole[:, -shared:]]


def _prompt(*inputs: Any, num_heads: int, kv_num_heads: int, **given: Any) -> tuple[Tensor, ...]:
    query, key, _, past = inputs[:4]
    if (past is not None and past.numel()) or given.get("softcap") or any(x is not None for x in inputs[9:]):
        raise NotImplementedError("it has a past, a cap or a bias")
    if 0 < given.get("local_window_size", -1) < query.shape[1]:
        raise NotImplementedError("its window slides")
    size = query.shape[-1] // (num_heads + 2 * kv_num_heads * (key is None))
    tables = [each[: query.shape[1]] for each in inputs[7:9] if given.get("do_rotary")]
    query, key, value = _split(inputs[:3], kv_num_heads, size, tables, given.get("rotary_interleaved", 0))
    result = F.scaled_dot_product_attention(
        query, key, value, is_causal=True, scale=given.get("scale") or None, enable_gqa=True
    )
    return result.transpose(1, 2).flatten(2), key, value


def _append(new: Tensor, position: Tensor, cache: Tensor) -> Tensor:
    return cache.index_copy_(2, position + torch.arange(new.shape[2], device=new.device), new)


def _attend(*inputs: Any, scale: float, interleaved: int) -> Tensor:
    position, keys, values, *tables = inputs[3:]
    batch, shared, room, size = keys.shape
    query, key, value = _split(inputs[:3], shared, size, [each[position] for each in tables], interleaved)
    keys, values = keys.index_copy_(2, position, key), values.index_copy_(2, position, value)
    seen = torch.arange(room, device=keys.device)[None] <= position
    # The queries of a group are the rows of one product, so no key is copied.
    query = query.reshape(batch, shared, -1, size)
    result = F.scaled_dot_product_attention(query, keys, values, seen, scale=scale)
    return result.reshape(inputs[0].shape if inputs[1] is not None else (batch, 1, -1))


OPERATORS: dict[str, Callable[..., Any]] = {
    "com.microsoft.GroupQueryAttention": _prompt,
    "com.microsoft.RotaryEmbedding": _rotary,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
    "orch.cache.Append": _append,
    "orch.cache.Attend": _attend,
    "RMSNormalization": _rms_norm,
    "SimplifiedLayerNormalization": _rms_norm,
}
