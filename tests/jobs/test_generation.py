"""`orch submit --prompt-tokens --new-tokens`, and what reads its runs."""

import csv
import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from orchestrator.models.graph.graphs import all_nodes, set_nodes
from tests.decoders import PLACES, decoder
from tests.support import dense_model, error_line, orch, orch_json, submit

_SAVE = """
import torch, transformers
torch.manual_seed(0)
sizes = dict(vocab_size=99, hidden_size=64, intermediate_size=80, num_hidden_layers=2, head_dim=16)
more = dict(num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=64, initializer_range=0.2)
config = transformers.AutoConfig.for_model("{kind}", **sizes, **more, tie_word_embeddings={tied})
transformers.AutoModelForCausalLM.from_config(config).save_pretrained("{kind}")
"""


def test_generation_is_measured_checked_compared_and_exported():
    flags = "--prompt-tokens", "4,9", "--new-tokens", "6", "--batch", "2", "--runtimes", "tvm,onnxruntime"
    done = orch_json("submit", decoder("chat.onnx"), *flags, "--max-time", "0.1")
    assert [[each["shape"] for each in run["inputs"]] for run in done["runs"]] == [
        [[2, prompt], [2, 6]] for prompt in (4, 4, 9, 9)
    ]
    for run in done["runs"]:
        rates, seen = run["generation"], run["telemetry"]
        assert run["check"]["status"] == "passed" and seen["cache_in_place"] and seen["peak_memory_bytes"]
        assert rates["tokens_per_s"] == pytest.approx(2000 / seen["next_token_ms"])
        assert rates["prompt_tokens_per_s"] * rates["first_token_ms"] == pytest.approx(
            2000 * run["inputs"][0]["shape"][1]
        )
        assert len(seen["round_first_token_ms"]) == run["rounds"]
        assert 0 < min(seen["round_next_token_ms"]) * 5 < run["latency_ms"]["max"]
    assert set(orch_json("compare", "1", "2")["generation"]) == {"first_token", "next_token"}
    table = orch("compare", "chat").stdout
    assert "9 prompt tokens, 6 new" in table and "tokens/s" in table and "next token" in table
    orch("export", "--format", "csv", "--out", "runs.csv")
    with Path("runs.csv").open() as file:
        exported = sorted(float(row["generation.tokens_per_s"]) for row in csv.DictReader(file))
    assert exported == pytest.approx(sorted(run["generation"]["tokens_per_s"] for run in done["runs"]))
    for command in (("profile", "--run"), ("diagnose",)):
        assert "generated tokens" in error_line(*command, "3")
    assert "give --against the old model" in error_line("submit", "chat.onnx", *flags, "--against", "job:1")
    flags = "--prompt-tokens", "4", *flags[2:6], "--max-time", "0.1"
    assert "next token" in orch("submit", "chat.onnx", *flags, "--against", "chat.onnx").stdout


@pytest.mark.parametrize("form", ["standard", "merged"])
def test_four_bit_weights_pass_though_the_reference_rounds_its_activations(form):
    """At one form's opset, ONNX Runtime has no RandomUniformLike. The other's products are in branches."""
    model, rng = onnx.load(decoder("chat.onnx", form)), np.random.default_rng(0)
    for node in [each for each in all_nodes(model.graph) if "qkv" in str(each.input[1:])]:
        sizes = {"K": 64, "N": 128, "bits": 4, "block_size": 32, "accuracy_level": 4}
        name = node.input.pop() + node.output[0]
        parts = {f"{name}.q": rng.integers(256, size=(128, 2, 16), dtype="uint8")}
        parts[f"{name}.scales"] = np.full(256, 0.03, "float32")
        model.graph.initializer.extend(onnx.numpy_helper.from_array(*each[::-1]) for each in parts.items())
        given = [*node.input, *parts]
        node.CopyFrom(
            onnx.helper.make_node("MatMulNBits", given, node.output, domain="com.microsoft", **sizes)
        )
    onnx.save(model, "chat.onnx")
    (run,) = submit("chat.onnx", "--prompt-tokens", "9", "--new-tokens", "4")
    assert run["check"]["status"] == "passed"


def test_a_quantized_decoder_runs_as_int8_and_is_not_told_to():
    """Its weights have a full 8 bits and are read in branches, where the reference must not overflow."""
    model = onnx.load(decoder("chat.onnx", "merged"))
    head = next(each for each in model.graph.initializer if each.name == "head")
    head.raw_data = np.sign(onnx.numpy_helper.to_array(head)).tobytes()
    for branch in (each.g for each in model.graph.node[0].attribute):  # the quantizer needs their types
        products = (node.output[0] for node in branch.node if node.op_type == "MatMul")
        branch.value_info.extend(onnx.helper.make_tensor_value_info(name, 1, None) for name in products)
        branch.output[0].type.tensor_type.elem_type = 1
    quantize_dynamic(model, "chat.onnx", extra_options={"EnableSubgraph": True, "DefaultTensorType": 1})
    (run,) = submit("chat.onnx", "--prompt-tokens", "9", "--new-tokens", "4")
    assert (run["precision"], run["check"]["status"]) == ("int8", "passed")
    assert "quantized" not in [each["code"] for each in run["warnings"]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "generate with orch submit --new-tokens 64"),
        (("--new-tokens", "1"), "give 2 to"),
        (("--prompt-tokens", "many"), "whole numbers"),
        (("--prompt-tokens", str(PLACES)), f"it has {PLACES} positions"),
        (("--new-tokens", "4", "--shape", "input_ids=1x4"), "--shape has no use"),
        (("--new-tokens", "4", "--runtimes", "openvino"), "drop it from --runtimes"),
        (("--new-tokens", "4", "--precision", "int8"), "drop --precision int8"),
        (("--new-tokens", "4", "--schedule", "stock", "--dry-run"), "drop --schedule stock"),
        (("--new-tokens", "4", "--batch", "100000000"), "use a smaller --batch"),
    ],
)
def test_a_generation_that_cannot_be_is_refused(flags, words):
    assert words in error_line("submit", decoder("chat.onnx"), *flags)


def test_a_model_that_cannot_generate_is_refused_with_the_reason():
    assert "drop --prompt-tokens" in error_line("submit", dense_model("dense.onnx"), "--new-tokens", "4")
    model = onnx.load(decoder("sliding.onnx"))
    node = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    node.attribute.append(onnx.helper.make_attribute("local_window_size", 8))
    onnx.save(model, "sliding.onnx")
    assert "window of 8 tokens" in error_line("submit", "sliding.onnx", "--new-tokens", "4")


def with_inserted(path, nodes, into):
    """The plain decoder, where the first node that suits `into` takes its `second` input through `nodes`."""
    model = onnx.load(decoder(path, "plain"))
    at, node = next((at, node) for at, node in enumerate(model.graph.node) if into(node))
    added = onnx.parser.parse_graph(f"g () => () {{ {nodes} }}").node
    for each in added:
        each.input[:] = [node.input[1] if name == "second" else name for name in each.input]
    node.input[1] = added[-1].output[0]
    set_nodes(model.graph, [*model.graph.node[:at], *added, *model.graph.node[at:]])
    onnx.save(model, path)
    return path


def test_a_traced_sliding_window_is_refused_once_it_would_slide():
    """A step's query is at the cache's end, so such a window would hide keys that the model sees."""
    window = "w = Constant<value_int = 8>() edge = Sub(position_ids, w) near = Greater(position_ids, edge)"
    path = with_inserted("chat.onnx", window + " all = And(second, near)", lambda n: n.op_type == "And")
    assert "window of 8 tokens" in error_line("submit", path, "--prompt-tokens", "5", "--new-tokens", "4")
    assert "chat on" in orch("submit", path, "--prompt-tokens", "4", "--new-tokens", "4", "--dry-run").stdout


def test_a_generation_that_the_reference_refuses_gets_no_time():
    offset = f"far = Constant<value_int = {PLACES - 6}>() moved = Add(second, far)"  # OPT has one of 2
    path = with_inserted("chat.onnx", offset, lambda node: node.input[0] == "places")
    done = orch("submit", path, "--prompt-tokens", "5", "--new-tokens", "4", status=1)
    assert "ask for fewer --prompt-tokens" in done.stderr


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs the extra `language`")
@pytest.mark.parametrize(
    ("kind", "tied"),
    [
        ("llama", True),
        *(pytest.param(kind, False, marks=pytest.mark.slow) for kind in ("mistral", "qwen2", "qwen3")),
    ],
)
def test_a_folder_of_transformers_is_checked_against_it(kind, tied):
    subprocess.run(
        [sys.executable, "-c", _SAVE.format(kind=kind, tied=tied)], check=True, capture_output=True
    )
    (run,) = submit(kind, "--prompt-tokens", "9", "--new-tokens", "4")
    assert run["model"] == kind and run["check"]["status"] == "passed"
    assert run["check"]["reference"].startswith("transformers")


@pytest.mark.gpu
def test_a_card_generates_beside_torch():
    pytest.importorskip("torch")
    Path("orch.toml").write_text("[devices.card]\nworkers = [{ gpu = 0 }]\n")
    flags = "--devices", "card", "--precision", "fp16", "--runtimes", "tvm,torch,torch-compile"
    runs = submit(decoder("chat.onnx", size=64), "--prompt-tokens", "70", "--new-tokens", "8", *flags)
    assert [run["check"]["status"] for run in runs] == ["passed"] * 3
    assert all(
        run["generation"]["tokens_per_s"] and run["telemetry"]["gpu_peak_memory_bytes"] for run in runs
    )
    assert [run["telemetry"].get("cuda_graph") for run in runs] == [None, True, True]
