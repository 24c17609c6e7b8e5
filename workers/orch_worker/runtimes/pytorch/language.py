"""The operators of language models, as transformers calls them with a static cache."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _rms_norm(x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return F.rms_norm(x, x.shape[axis:], scale, epsilon)


def _skip_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, epsilon: float = 1e-12
) -> tuple[Any, ...]:
    total = x + skip if bias is None else x + bias + skip
    return _rms_norm(total, scale, epsilon=epsilon), None, None, total


def _turned(x: Tensor, tables: Any, interleaved: int) -> Tensor:
    """Rotate (batch, heads, tokens, size), given a row of each table for each token."""
    (cos, sin), half = tables, tables[0].shape[-1]
    a, b = x[..., : 2 * half].unflatten(-1, (half, 2) if interleaved else (2, half)).unbind(interleaved - 2)
    turned = torch.stack((a * cos - b * sin, b * cos + a * sin), interleaved - 2).flatten(-2)
    return turned if 2 * half == x.shape[-1] else torch.cat((turned, x[..., 2 * half :]), -1)


def _rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    places: Tensor | None = None,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    size = x.shape[-1] // num_heads if num_heads else 2 * cos.shape[-1]
    heads = x if x.ndim == 4 else _heads(x, size)
    tables = [(each if places is None else each[places]).unsqueeze(1) for each in (cos, sin)]
    turned = _turned(heads, tables, interleaved)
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


def _attention(
    *inputs: Any, is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0, scale: float | None = None
) -> tuple[Tensor, ...]:
    sides = inputs[:3]
    mask, past_key, past_value, lengths = (*inputs[3:], *[None] * 4)[:4]
    if lengths is not None:
        raise NotImplementedError("it has lengths for its keys")
    counts = q_num_heads, kv_num_heads, kv_num_heads
    query, key, value = (_heads(x, x.shape[-1] // (n or 1)) for x, n in zip(sides, counts, strict=True))
    past = 0 if past_key is None else past_key.shape[2]
    if past:
        key, value = torch.cat((past_key, key), 2), torch.cat((past_value, value), 2)
    queries, keys = query.shape[2], key.shape[2]
    causal = bool(is_causal) and past + 1 < keys  # one new token sees every key
    if causal and (past or mask is not None):  # torch's flag allows for neither
        seen = torch.ones(queries, keys, dtype=torch.bool, device=key.device).tril(past)
        hidden = False if mask is None or mask.dtype == torch.bool else -torch.inf
        mask, causal = seen if mask is None else torch.where(seen, mask, hidden), False
    result = F.scaled_dot_product_attention(
        query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=query.shape[1] != key.shape[1]
    )
    return result if sides[0].ndim == 4 else result.transpose(1, 2).flatten(2), key, value


def _multi_head(
    *inputs: Any, num_heads: int, unidirectional: int = 0, scale: float = 0
) -> tuple[Tensor, ...]:
    query, key, value, bias, padding, *rest = (*inputs, *[None] * 5)[:8]
    if value is None or any(each is not None for each in (bias, padding, *inputs[8:])):
        raise NotImplementedError("it has packed heads, a bias or a padding mask")
    heads = {"q_num_heads": num_heads, "kv_num_heads": num_heads}
    return _attention(query, key, value, *rest, is_causal=unidirectional, scale=scale or None, **heads)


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
    "com.microsoft.MultiHeadAttention": _multi_head,
    "com.microsoft.RotaryEmbedding": lambda x, at, cos, sin, **given: _rotary(x, cos, sin, at, **given),
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
    "orch.cache.Append": _append,
    "orch.cache.Attend": _attend,
    "Attention": _attention,
    "RMSNormalization": _rms_norm,
    "RotaryEmbedding": _rotary,
    "SimplifiedLayerNormalization": _rms_norm,
}
