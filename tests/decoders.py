"""A small language model with seeded weights, in each of the forms that exporters give one."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FORMS = ("grouped", "interleaved", "apart", "standard", "plain", "merged")
WORDS, PLACES, HEADS, SHARED, LAYERS = 90, 200, 4, 2, 2
MICROSOFT = {"domain": "com.microsoft"}


class _Writer:
    def __init__(self, form, size, dtype):
        self.dtype = dtype  # which holds the weights of products exactly
        self.form, self.size, self.width = form, size, HEADS * size
        self.nodes, self.weights, self.count, self.rng = [], {}, 0, np.random.default_rng(0)

    def op(self, kind, *inputs, outputs=1, **attributes):
        self.count += 1
        names = [f"{kind}{self.count}:{i}" for i in range(outputs)]
        inputs = [
            x if isinstance(x, str) else self.constant(f"c{self.count}:{i}", x) for i, x in enumerate(inputs)
        ]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, name, value):
        value = np.asarray(value)
        self.weights.setdefault(name, value.astype(np.float32) if value.dtype.kind == "f" else value)
        return name

    def linear(self, name, x, depth, columns):
        weights = self.rng.standard_normal((depth, columns)) / depth**0.5
        return self.op("MatMul", x, self.constant(name, weights.astype(self.dtype).astype(float)))

    def norm(self, x):
        return self.op("SimplifiedLayerNormalization", x, np.linspace(0.5, 1.5, self.width), axis=-1)

    def body(self):
        """The logits, and each layer's keys and values."""
        x = self.op(
            "Gather", self.constant("words", self.rng.standard_normal((WORDS, self.width))), "input_ids"
        )
        if self.form in ("plain", "merged"):
            places = self.constant("places", self.rng.standard_normal((PLACES, self.width)))
            x = self.op("Add", x, self.op("Gather", places, "position_ids"))
        presents = []
        for n in range(LAYERS):
            whole = self.linear(f"qkv{n}", self.norm(x), self.width, (HEADS + 2 * SHARED) * self.size)
            y, *kept = self.attention(whole, [f"past_key_values.{n}.{part}" for part in ("key", "value")])
            x = self.op("Add", x, self.linear(f"out{n}", y, self.width, self.width))
            y = self.op("Tanh", self.linear(f"up{n}", self.norm(x), self.width, 72))
            x, presents = self.op("Add", x, self.linear(f"down{n}", y, 72, self.width)), presents + kept
        return self.linear("head", self.norm(x), self.width, WORDS), *presents

    def attention(self, whole, pasts):
        sizes = [self.width, SHARED * self.size, SHARED * self.size]
        pairs = 8 if self.form == "interleaved" else self.size // 2
        angles = np.outer(np.arange(PLACES), 100.0 ** (-np.arange(pairs) / pairs))
        tables = np.cos(angles), np.sin(angles)
        sides = (
            [whole, "", ""] if self.form == "grouped" else self.op("Split", whole, sizes, axis=2, outputs=3)
        )
        if self.form in ("plain", "merged"):
            return self.spelled_out(sides, pasts)
        if self.form == "standard":
            for i, heads in enumerate((HEADS, SHARED)):
                sides[i] = self.op("RotaryEmbedding", sides[i], *tables, "position_ids", num_heads=heads)
            heads = {"q_num_heads": HEADS, "kv_num_heads": SHARED}
            return self.op("Attention", *sides, "", *pasts, is_causal=1, outputs=3, **heads)
        options = {"num_heads": HEADS, "kv_num_heads": SHARED, "outputs": 3, **MICROSOFT}
        if self.form == "apart":
            sides[:2] = (
                self.op("RotaryEmbedding", x, "position_ids", *tables, **MICROSOFT) for x in sides[:2]
            )
            tables = ()
        else:
            options |= {"do_rotary": 1, "rotary_interleaved": int(self.form == "interleaved")}
        last = self.op("Sub", self.op("ReduceSum", "attention_mask", [1], keepdims=0), 1)
        total = self.op("Gather", self.op("Shape", "attention_mask"), 1)
        lengths = [self.op("Cast", each, to=TensorProto.INT32) for each in (last, total)]
        return self.op("GroupQueryAttention", *sides, *pasts, *lengths, *tables, **options)

    def spelled_out(self, sides, pasts):
        """As Optimum exports it: the mask comes from the past's length and from the padding."""
        query, *kept = (
            self.op("Transpose", self.op("Reshape", x, [0, 0, -1, self.size]), perm=[0, 2, 1, 3])
            for x in sides
        )
        start = self.op("Gather", self.op("Shape", pasts[0]), 2)
        kept = [self.op("Concat", past, x, axis=-2) for past, x in zip(pasts, kept, strict=True)]
        end = self.op("Gather", self.op("Shape", kept[0]), 2)
        rows = self.op("Unsqueeze", self.op("Range", start, end, 1), [1])
        causal = self.op("LessOrEqual", self.op("Range", 0, end, 1), rows)
        real = self.op("Cast", self.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.BOOL)
        key, value = (self.op("Gather", x, np.arange(HEADS) * SHARED // HEADS, axis=1) for x in kept)
        scores = self.op("Mul", self.op("MatMul", query, self.op("Transpose", key, perm=[0, 1, 3, 2])), 0.25)
        scores = self.op("Add", scores, self.op("Where", self.op("And", causal, real), 0.0, -1e30))
        heads = self.op("Transpose", self.op("MatMul", self.op("Softmax", scores), value), perm=[0, 2, 1, 3])
        return self.op("Reshape", heads, [0, 0, -1]), *kept


def decoder(path, form="grouped", size=16, dtype="float32"):
    w = _Writer(form, size, dtype)

    def value(name, *sizes, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, ["batch_size", *sizes])

    def cache(name, length):
        parts = (f"{name}.{n}.{part}" for n in range(LAYERS) for part in ("key", "value"))
        return [value(part, SHARED, length, "kv_cache_dim" if form == "grouped" else size) for part in parts]

    def branch():
        w.nodes = []
        results = list(map(helper.make_empty_tensor_value_info, w.body()))
        return helper.make_graph(w.nodes, "branch", [], results)

    lengths = {"input_ids": "sequence_length", "attention_mask": "total_sequence_length"}
    lengths |= {} if form in ("grouped", "interleaved") else {"position_ids": "sequence_length"}
    inputs = [value(*each, kind=TensorProto.INT64) for each in lengths.items()]
    inputs += cache("past_key_values", "past_sequence_length")
    outputs = [value("logits", "sequence_length", WORDS), *cache("present", "total_sequence_length")]
    names = [each.name for each in outputs]
    if form == "merged":
        inputs.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
        branches = {"then_branch": branch(), "else_branch": branch()}
        w.nodes = [helper.make_node("If", ["use_cache_branch"], names, **branches)]
    else:
        renamed = dict(zip(w.body(), names, strict=True))
        for side in (side for node in w.nodes for side in (node.input, node.output)):
            side[:] = [renamed.get(name, name) for name in side]
    weights = [numpy_helper.from_array(array, name) for name, array in w.weights.items()]
    opsets = [
        helper.make_opsetid("", 23 if form == "standard" else 17),
        helper.make_opsetid("com.microsoft", 1),
    ]
    graph = helper.make_graph(w.nodes, "decoder", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return str(path)


def logits_in_one_pass(path, prompt, new):
    """What a generation must give, with no loop and no cache."""
    session, tokens = onnxruntime.InferenceSession(path), np.concatenate([prompt, new[:, :-1]], 1)
    given = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "position_ids": np.ones_like(tokens).cumsum(1) - 1,
        "use_cache_branch": np.array([False]),
    }
    size = next(x.dims[1] for x in onnx.load(path).graph.initializer if x.name == "words") // HEADS
    feed = {
        x.name: given[x.name] if x.name in given else np.zeros((len(tokens), SHARED, 0, size), np.float32)
        for x in session.get_inputs()
    }
    return session.run(["logits"], feed)[0][:, -new.shape[1] :]
