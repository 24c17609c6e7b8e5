"""ONNX Runtime's fused operators, as its optimizer and its model builder write them."""

import functools

import numpy as np

from orchestrator.compiler.graph.expansions.writer import MICROSOFT, Forms, Writer
from orchestrator.compiler.graph.ir import require

_UNUSUAL = "it has an input or an attribute that exports seldom use"


def _gelu(approximate: str, w: Writer, x: str, bias: str = "") -> None:
    w.give(w.op("Gelu", w.op("Add", x, bias) if bias else x, approximate=approximate))


def _quick_gelu(w: Writer, x: str) -> None:
    w.give(w.op("Mul", x, w.op("Sigmoid", w.op("Mul", x, w.attributes.get("alpha", 1.702)))))


def _matmul(w: Writer, *sides: str) -> None:
    require(not (w.attributes.get("transBatchA") or w.attributes.get("transBatchB")), _UNUSUAL)
    turned = []
    for x, letter in zip(sides, "AB", strict=True):
        axes = list(range(len(w.shape(x))))
        turned.append(
            w.op("Transpose", x, perm=axes[:-2] + axes[:-3:-1]) if w.attributes.get(f"trans{letter}") else x
        )
    w.give(w.op("Mul", w.op("MatMul", *turned), w.attributes.get("alpha", 1.0)))


def _rms_norm(w: Writer, x: str, scale: str) -> None:
    w.give(w.op("RMSNormalization", x, scale, **w.attributes))


def _skip_norm(kind: str, w: Writer, x: str, skip: str, scale: str, *rest: str) -> None:
    *shift, bias = (*rest, "", "")[: 2 if kind == "LayerNormalization" else 1]
    total = w.op("Add", w.op("Add", x, bias) if bias else x, skip)
    w.give(w.op(kind, total, scale, *shift, epsilon=w.attributes.get("epsilon", 1e-12)), None, None, total)


def _heads(w: Writer, x: str, count: int) -> str:
    """(batch, tokens, width) → (batch, heads, tokens, size)."""
    return w.op("Transpose", w.op("Reshape", x, [0, 0, count, -1]), perm=[0, 2, 1, 3])


def _attend(w: Writer, query: str, key: str, value: str, terms: list[str], size: int) -> str:
    """Attention over heads, with `terms` added to its scores."""
    scores = w.op("MatMul", query, w.op("Transpose", key, perm=[0, 1, 3, 2]))
    scores = w.op("Mul", scores, w.attributes.get("scale") or size**-0.5)
    for term in filter(None, terms):
        scores = w.op("Add", scores, term)
    heads = w.op("MatMul", w.op("Softmax", scores), value)
    return w.op("Reshape", w.op("Transpose", heads, perm=[0, 2, 1, 3]), [0, 0, -1])


def _causal(w: Writer, queries: int, keys: int) -> str:
    return w.tensor(np.triu(np.full((queries, keys), -np.inf, w.dtype), keys - queries + 1))


def _masks(w: Writer, mask: str, batch: int, queries: int, keys: int) -> list[str]:
    """The terms for a mask of lengths, or of ones and zeros, and for the attribute `unidirectional`."""
    terms = [_causal(w, queries, keys)] if w.attributes.get("unidirectional") else []
    if not mask:
        return terms
    require((shape := w.shape(mask)) in ((batch,), (batch, keys), (batch, queries, keys)), _UNUSUAL)
    if len(shape) == 1:
        mask = w.op("Less", np.arange(keys, dtype=np.int32), w.op("Unsqueeze", mask, [1]))
    hidden = w.op("Sub", 1.0, w.op("CastLike", w.op("Reshape", mask, [batch, 1, -1, keys]), 0.0))
    return [*terms, w.op("Mul", hidden, w.attributes.get("mask_filter_value", -10000.0))]


def _attention(w: Writer, x: str, weights: str, *rest: str) -> None:
    bias, mask, past, term = (*rest, *[""] * 4)[:4]
    require(not past and not w.attributes.get("do_rotary"), _UNUSUAL)
    heads, (batch, tokens, _) = w.attributes["num_heads"], w.shape(x)
    ends = np.cumsum([0, *w.attributes.get("qkv_hidden_sizes", [w.shape(weights)[1] // 3] * 3)]).tolist()
    whole = w.op("Add", w.op("MatMul", x, weights), bias) if bias else w.op("MatMul", x, weights)
    query, key, value = (_heads(w, w.part(whole, 2, ends[i], ends[i + 1]), heads) for i in range(3))
    w.give(_attend(w, query, key, value, [*_masks(w, mask, batch, tokens, tokens), term], ends[1] // heads))


def _multi_head_attention(w: Writer, *inputs: str) -> None:
    *sides, bias, mask, term, past_key, past_value = (*inputs, *[""] * 8)[:8]
    require(all(sides) and len(w.shape(sides[0])) == 3 and not any(inputs[8:]), _UNUSUAL)
    heads, (batch, queries, width), parts = w.attributes["num_heads"], w.shape(sides[0]), []
    for number, (x, past) in enumerate(zip(sides, ("", past_key, past_value), strict=True)):
        if len(w.shape(x)) == 3:
            own = bias and w.part(bias, 0, number * width, number * width + w.shape(x)[2])
            x = _heads(w, w.op("Add", x, own) if own else x, heads)
        parts.append(w.op("Concat", past, x, axis=2) if past else x)
    keys, (query, key, value) = w.shape(sides[1])[-2] + (w.shape(past_key)[2] if past_key else 0), parts
    w.give(
        _attend(w, query, key, value, [*_masks(w, mask, batch, queries, keys), term], width // heads),
        key,
        value,
    )


def _group_query_attention(w: Writer, query: str, key: str, value: str, *rest: str) -> None:
    """The cache is taken to be full, as it is when no token is padding."""
    past_key, past_value, _, _, cos, sin = (*rest, "", "")[:6]
    given, heads, shared = w.attributes, w.attributes["num_heads"], w.attributes["kv_num_heads"]
    batch, tokens, width = w.shape(query)
    size, keys = (
        width // (heads if key else heads + 2 * shared),
        tokens + (w.shape(past_key)[2] if past_key else 0),
    )
    require(
        not any(rest[6:]) and not given.get("softcap") and not given.get("smooth_softmax", 0) > 0, _UNUSUAL
    )
    require(not 0 < given.get("local_window_size", -1) < keys, "its window slides")
    if not key:
        ends = [size * each for each in (0, heads, heads + shared, heads + 2 * shared)]
        query, key, value = [w.part(query, 2, ends[i], ends[i + 1]) for i in range(3)]
    query, key, value = _heads(w, query, heads), _heads(w, key, shared), _heads(w, value, shared)
    if given.get("do_rotary"):
        places = np.tile(np.arange(keys - tokens, keys), (batch, 1))
        turn = {
            "interleaved": given.get("rotary_interleaved", 0),
            "rotary_embedding_dim": 2 * w.shape(cos)[1],
        }
        query, key = (w.op("RotaryEmbedding", x, cos, sin, places, **turn) for x in (query, key))
    if past_key:
        key, value = w.op("Concat", past_key, key, axis=2), w.op("Concat", past_value, value, axis=2)
    # The queries of a group are the rows of one product, so no key is copied.
    group = heads // shared
    query, mask = (
        w.op("Reshape", query, [batch, shared, -1, size]),
        w.op("Tile", _causal(w, tokens, keys), [group, 1]),
    )
    result = w.op(
        "Reshape", _attend(w, query, key, value, [mask], size), [batch, group, tokens, shared, size]
    )
    w.give(w.op("Reshape", w.op("Transpose", result, perm=[0, 2, 3, 1, 4]), [batch, tokens, -1]), key, value)


def _rotary(w: Writer, x: str, places: str, cos: str, sin: str) -> None:
    given, shape = w.attributes, w.shape(x)
    require(given.get("scale", 1) == 1 and not given.get("is_packed_batching"), _UNUSUAL)
    if len(w.shape(places)) < 2:  # only that of the first token
        places = w.op("Add", places, np.tile(np.arange(shape[-2]), (shape[0], 1)))
    turned = 2 * w.shape(cos)[1]
    heads = given.get("num_heads") or (shape[2] // turned if len(shape) == 3 else 0)
    turn = {"interleaved": given.get("interleaved", 0), "rotary_embedding_dim": turned, "num_heads": heads}
    w.give(w.op("RotaryEmbedding", x, cos, sin, places, **turn))


FORMS: Forms = {
    ("", "SimplifiedLayerNormalization"): _rms_norm,
    (MICROSOFT, "Attention"): _attention,
    (MICROSOFT, "BiasGelu"): functools.partial(_gelu, "none"),
    (MICROSOFT, "FastGelu"): functools.partial(_gelu, "tanh"),
    (MICROSOFT, "FusedMatMul"): _matmul,
    (MICROSOFT, "Gelu"): functools.partial(_gelu, "none"),
    (MICROSOFT, "GroupQueryAttention"): _group_query_attention,
    (MICROSOFT, "MultiHeadAttention"): _multi_head_attention,
    (MICROSOFT, "QuickGelu"): _quick_gelu,
    (MICROSOFT, "RotaryEmbedding"): _rotary,
    (MICROSOFT, "SkipLayerNormalization"): functools.partial(_skip_norm, "LayerNormalization"),
    (MICROSOFT, "SkipSimplifiedLayerNormalization"): functools.partial(_skip_norm, "RMSNormalization"),
}
