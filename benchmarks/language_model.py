"""The tokens a second of SmolLM2-135M, beside its peers. Needs the extra `language`.

    ./run python benchmarks/language_model.py [--llama-bench PATH]    # that needs: pip install gguf
    ./run python benchmarks/language_model.py --gpu [--runtimes torch,torch-compile]

With --gpu the weights are seeded, so nothing is downloaded; --rehearse then runs two layers on the CPU.
Exits 1 under 1.1 times ONNX Runtime's rate on a CPU, or under any PyTorch's on a GPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import language_peers
import torch
import transformers
from in_turns import holding_the_card

import orchestrator
from orchestrator.values import generation

REPOSITORY, WEIGHTS = "HuggingFaceTB/SmolLM2-135M-Instruct", 134_515_008
SHAPE = {
    **{"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "tie_word_embeddings": True},
    **{"num_attention_heads": 9, "num_key_value_heads": 3, "max_position_embeddings": 8192},
}


def rates(model: object, given: argparse.Namespace, **options: object) -> dict[str, float]:
    """Submit, print each run, and return its tokens a second by runtime."""
    found = {}
    for run in orchestrator.submit(model, prompt_tokens=given.prompt, new_tokens=given.new, **options):
        if run.outcome.check.status != "passed" or not (its := generation(run)):
            sys.exit(f"{run.cell.runtime}: {run.outcome.error or run.outcome.check}")
        seen, found[run.cell.runtime] = run.outcome.measurement.telemetry, its.tokens_per_s
        peak = seen.get("gpu_peak_memory_bytes", seen["peak_memory_bytes"]) / 1e6
        about = f"first token {its.first_token_ms:.1f} ms, peak {peak:.0f} MB"
        print(
            f"{run.cell.runtime}: {its.tokens_per_s:.1f} tokens/s, {about}",
            *(w.code for w in run.outcome.warnings),
        )
    return found


def seeded(folder: Path, layers: int, dtype: torch.dtype) -> Path:
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE, num_hidden_layers=layers))
    model.to(dtype).save_pretrained(folder / "seeded")
    return folder / "seeded"


def on_cpu(given: argparse.Namespace, folder: Path) -> float:
    from huggingface_hub import snapshot_download

    threads, files = given.threads, ["config.json", "*.safetensors"]
    saved = (
        seeded(folder, 30, torch.float32)
        if given.wide
        else Path(snapshot_download(REPOSITORY, allow_patterns=files))
    )
    found = rates(saved, given, devices="local", runtimes=["tvm", "onnxruntime"], threads=threads, max_time=1)
    for dtype in ("float32", "float16") if given.llama_bench else ():
        sizes = dtype, given.prompt, given.new, threads
        rate = language_peers.llama_cpp(given.llama_bench, saved, folder / "model.gguf", *sizes)
        print(f"llama.cpp ({language_peers.instructions(given.llama_bench)}), {dtype}: {rate:.1f} tokens/s")
    speed = language_peers.bandwidth(threads)
    limits = f"{speed / WEIGHTS / 4:.1f} tokens/s in 32 bits, {speed / WEIGHTS / 2:.1f} in 16"
    print(f"reading the weights at {speed / 1e9:.1f} GB/s: {limits}")
    return found["tvm"] / found["onnxruntime"]


def on_gpu(given: argparse.Namespace, folder: Path) -> float:
    saved = seeded(folder, 2 if given.rehearse else 30, torch.float16)
    (fleet := folder / "orch.toml").write_text(
        "" if given.rehearse else "[devices.card]\nworkers = [{ gpu = 0 }]\n"
    )
    device, name, precision = ("cpu", "local", "fp32") if given.rehearse else ("cuda", "card", "fp16")
    options = {"config": fleet, "devices": name, "precision": precision}
    command = [sys.executable, language_peers.__file__, saved, device, str(given.prompt), str(given.new)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        # Both compile at once. This submit only fills the cache.
        orchestrator.submit(saved, prompt_tokens=given.prompt, new_tokens=given.new, max_time=0.1, **options)
        peer.stdout.readline()
        with holding_the_card():
            rival = float(peer.communicate()[0] or "nan")
    print(f"transformers, compiled: {rival:.1f} tokens/s")
    found = rates(saved, given, runtimes=["tvm", *given.runtimes.split(",")], max_time=1, **options)
    return found.pop("tvm") / max(rival, *found.values())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--runtimes", default="torch", help="baselines on a GPU; torch-compile adds minutes")
    parser.add_argument("--wide", action="store_true", help="on a CPU, seeded weights that need all 32 bits")
    parser.add_argument("--llama-bench")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=128)
    parser.add_argument("--new", type=int, default=64)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ratio = (on_gpu if given.gpu else on_cpu)(given, Path(folder))
    rival = "the fastest PyTorch" if given.gpu else "ONNX Runtime"
    print(f"orch generates {ratio:.2f} times as fast as {rival}")
    return int(not ratio >= (1.0 if given.gpu else 1.1))


if __name__ == "__main__":
    sys.exit(main())
