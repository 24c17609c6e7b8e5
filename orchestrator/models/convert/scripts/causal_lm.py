"""A language model of transformers that is laid out like Llama.

Its graph has ONNX Runtime's fused operators, as that project's own model builder writes them: a traced one
would copy its cache at every token, and make a weak baseline. transformers itself gives the reference.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from onnx import TensorProto, helper

from .common import Feed, Loaded, RefusalError, Settings

_KINDS = ("llama", "mistral", "qwen2", "qwen3")
_MICROSOFT = "com.microsoft"
_EXPORT = "give the file of: optimum-cli export onnx --model MODEL --task text-generation-with-past FOLDER"


def load(settings: Settings) -> Loaded:
    folder = Path(settings["config"]).parent
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type not in _KINDS or config.hidden_act != "silu":
        raise RefusalError(f"is a {config.model_type}, and only {', '.join(_KINDS)} are converted; {_EXPORT}")
    if hasattr(config, "quantization_config"):
        raise RefusalError("is quantized for transformers; give its float weights, or a quantized ONNX file")
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
    )
    if found["missing_keys"]:  # transformers would draw them at random
        raise RefusalError(f"lacks the weights {min(found['missing_keys'])}; download or save it again")

    @torch.no_grad()
    def run(feed: Feed) -> list[Any]:
        cache, pasts = transformers.DynamicCache(), [torch.tensor(feed[name]) for name in list(feed)[2:]]
        for layer, pair in enumerate(zip(pasts[::2], pasts[1::2], strict=True)):
            cache.update(*pair, layer)
        logits = model(*map(torch.tensor, list(feed.values())[:2]), past_key_values=cache).logits
        return [logits.numpy(), *(x.numpy() for layer in cache.layers for x in (layer.keys, layer.values))]

    @torch.no_grad()
    def follow(prompt: Any, new: Any) -> Any:
        tokens = torch.tensor(np.concatenate([prompt, new[:, :-1]], 1))
        return model(tokens, use_cache=False, logits_to_keep=new.shape[1]).logits.numpy()

    framework = f"transformers {transformers.__version__}"
    return Loaded(framework, lambda out: _export(model, out), run, follow=follow)


class _Writer:
    def __init__(self, weights: Any) -> None:
        self.graph, self._weights = onnx.GraphProto(name="decoder"), weights

    def op(self, kind: str, *inputs: Any, outputs: tuple[str, ...] = ("",), **attributes: Any) -> str:
        """Add a node. Its first output is named for it, and tensors among its inputs become weights."""
        name, names = f"{kind}_{len(self.graph.node)}", [*map(self.value, inputs)]
        self.graph.node.append(
            helper.make_node(kind, names, [outputs[0] or name, *outputs[1:]], name, **attributes)
        )
        return outputs[0] or name

    def value(self, given: Any) -> str:
        if isinstance(given, str):
            return given
        array = given.detach().numpy() if torch.is_tensor(given) else np.array(given, np.int64)
        tensor = self.graph.initializer.add(
            name=f"weight_{len(self.graph.initializer)}",
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        for key, entry in {
            "location": "weights",
            "offset": self._weights.tell(),
            "length": array.nbytes,
        }.items():
            tensor.external_data.add(key=key, value=str(entry))
        self._weights.write(array.tobytes())
        return str(tensor.name)

    def linear(self, x: str, *layers: Any) -> str:
        product = self.op("MatMul", x, torch.cat([each.weight for each in layers]).T)
        if layers[0].bias is None:
            return product
        return self.op("Add", product, torch.cat([each.bias for each in layers]))

    def norm(self, layer: Any, x: str, skip: str = "") -> tuple[str, str]:
        """The normalized sum, and the sum."""
        given = {"epsilon": layer.variance_epsilon}
        if not skip:
            return self.op("SimplifiedLayerNormalization", x, layer.weight, axis=-1, **given), x
        given |= {"outputs": ("", "", "", f"{x}_sum"), "domain": _MICROSOFT}
        return self.op("SkipSimplifiedLayerNormalization", x, skip, layer.weight, **given), f"{x}_sum"

    def declare(self, side: Any, name: str, kind: int, *sizes: int | str) -> str:
        side.append(helper.make_tensor_value_info(name, kind, ["batch_size", *sizes]))
        return name


def _export(model: Any, out: Path) -> None:
    with out.with_name("weights").open("wb") as weights:
        _write(model, w := _Writer(weights))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_MICROSOFT, 1)]
    out.write_bytes(helper.make_model(w.graph, opset_imports=opsets, ir_version=10).SerializeToString())


def _write(model: Any, w: _Writer) -> None:
    config, body, graph = model.config, model.model, w.graph
    shared, size = config.num_key_value_heads, body.layers[0].self_attn.head_dim
    tokens = w.declare(graph.input, "input_ids", TensorProto.INT64, "sequence_length")
    mask = w.declare(graph.input, "attention_mask", TensorProto.INT64, "total_sequence_length")
    w.declare(graph.output, "logits", TensorProto.FLOAT, "sequence_length", config.vocab_size)
    last = w.op("Cast", w.op("Sub", w.op("ReduceSum", mask, [1], keepdims=0), 1), to=TensorProto.INT32)
    total = w.op("Cast", w.op("Gather", w.op("Shape", mask), 1), to=TensorProto.INT32)
    # Past its window, a sliding model is another computation.
    places = min(config.max_position_embeddings, getattr(config, "sliding_window", None) or 2**31)
    turns = body.rotary_emb(body.norm.weight, torch.arange(places)[None])
    tables = [w.value(each[0, :, : each.shape[-1] // 2]) for each in turns]
    words = w.value(body.embed_tokens.weight)
    x, residual = w.op("Gather", words, tokens), ""
    for number, layer in enumerate(body.layers):
        attention, mlp = layer.self_attn, layer.mlp
        pasts, presents = (
            [
                w.declare(side, f"{name}.{number}.{part}", TensorProto.FLOAT, shared, length, size)
                for part in ("key", "value")
            ]
            for side, name, length in (
                (graph.input, "past_key_values", "past_sequence_length"),
                (graph.output, "present", "total_sequence_length"),
            )
        )
        x, residual = w.norm(layer.input_layernorm, x, residual)
        products = attention.q_proj, attention.k_proj, attention.v_proj
        if hasattr(attention, "q_norm"):
            sides = [w.linear(x, each) for each in products]
            for i, norm in enumerate((attention.q_norm, attention.k_norm)):
                sides[i] = w.op(
                    "Reshape", w.norm(norm, w.op("Reshape", sides[i], [0, 0, -1, size]))[0], [0, 0, -1]
                )
        else:
            sides = [w.linear(x, *products), "", ""]
        heads = {"num_heads": config.num_attention_heads, "kv_num_heads": shared, "do_rotary": 1}
        inputs = (*sides, *pasts, last, total, *tables)
        x = w.op("GroupQueryAttention", *inputs, outputs=("", *presents), domain=_MICROSOFT, **heads)
        x, residual = w.norm(layer.post_attention_layernorm, w.linear(x, attention.o_proj), residual)
        gate = w.linear(x, mlp.gate_proj)
        gate = w.op("Mul", gate, w.op("Sigmoid", gate))
        x = w.linear(w.op("Mul", gate, w.linear(x, mlp.up_proj)), mlp.down_proj)
    tied = model.lm_head.weight is body.embed_tokens.weight
    head = w.op("Transpose", words) if tied else model.lm_head.weight.T
    w.op("MatMul", w.norm(body.norm, x, residual)[0], head, outputs=("logits",))
