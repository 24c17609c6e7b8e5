"""What `language_model.py` holds orch against, apart from its own baselines.

As a script, this is transformers with a static cache, compiled and replayed as a CUDA graph:

    python benchmarks/language_peers.py FOLDER DEVICE PROMPT NEW

It compiles, prints an empty line and waits for its input to close. Then it prints its tokens a second.
"""

import ctypes
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from torch._inductor import config

from orch_worker.scenarios.generate import Generation


class Compiled:
    def __init__(self, model, room: int) -> None:
        self.model, self.cache = model, transformers.StaticCache(model.config, max_cache_len=room)
        self.token, self.at = (torch.zeros((1, 1), dtype=torch.int64, device=model.device) for _ in "ab")
        self.forward(np.zeros((1, 2), np.int64), 0)  # which makes the cache
        config.freezing = True
        step = torch.compile(self.logits_of, fullgraph=True, dynamic=False)
        self.step = lambda: setattr(self, "logits", step(self.token, self.at))
        for _ in range(3):
            self.step()
        if model.device.type == "cuda":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self.step()
            self.step, self.kept = graph.replay, step

    def logits_of(self, tokens, places=None):
        given = {"position_ids": places, "past_key_values": self.cache, "logits_to_keep": 1}
        return self.model(tokens, **given).logits[:, -1].float()

    def forward(self, tokens, position: int):
        if not position:
            self.cache.reset()
            return self.logits_of(torch.from_numpy(tokens).to(self.model.device)).cpu().numpy()
        self.token.copy_(torch.from_numpy(tokens))
        self.at.fill_(position)
        self.step()
        return self.logits.cpu().numpy()


@torch.no_grad()
def main(folder: str, device: str, prompt: str, new: str) -> None:
    dtype = torch.float16 if device == "cuda" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
    tokens = np.random.default_rng(0).integers(model.config.vocab_size, size=(1, int(prompt) + int(new)))
    generation = Generation(Compiled(model, tokens.shape[1]), *np.split(tokens, [int(prompt)], 1))
    expected = model(torch.from_numpy(tokens[:, :-1]).to(device)).logits[:, -int(new) :].float().cpu().numpy()
    print(flush=True)
    sys.stdin.read()
    for _ in range(12):
        assert np.abs(generation.run() - expected).mean() < 0.03 * expected.std(), (
            "the peer's logits are wrong"
        )
    print(
        statistics.median((int(new) - 1) / (last - first) for first, last in generation.laps[2:]), flush=True
    )
    os._exit(0)


def llama_cpp(bench: str, folder: Path, file: Path, dtype: str, prompt: int, new: int, threads: int) -> float:
    """llama-bench's tokens a second after a prompt. It needs no tokenizer, so the file has none."""
    import gguf

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    c, out = model.config, gguf.GGUFWriter(file, "llama")
    out.add_tokenizer_model("none")
    sizes = {
        **{"vocab_size": c.vocab_size, "block_count": c.num_hidden_layers, "embedding_length": c.hidden_size},
        **{"context_length": c.max_position_embeddings, "feed_forward_length": c.intermediate_size},
        **{"head_count": c.num_attention_heads, "head_count_kv": c.num_key_value_heads},
        "layer_norm_rms_eps": c.rms_norm_eps,
    }
    for name, size in sizes.items():
        getattr(out, f"add_{name}")(size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, c.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach().numpy().astype(dtype if weight.ndim == 2 else "float32")
        out.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
    for write in (out.write_header_to_file, out.write_kv_data_to_file, out.write_tensors_to_file, out.close):
        write()
    flags = f"-p 0 -d {prompt} -n {new} -t {threads} -r 3 -o json".split()
    done = subprocess.run([bench, "-m", file, *flags], capture_output=True, check=True)
    return statistics.median(json.loads(done.stdout)[0]["samples_ts"])


def instructions(bench: str) -> str:
    """The vector instructions of the CPU backend that llama-bench loads, or is linked with."""
    said = subprocess.run([bench, "--list-devices"], capture_output=True, text=True).stderr
    if shutil.which("ldd"):
        said += subprocess.run(["ldd", shutil.which(bench)], capture_output=True, text=True).stdout
    if not (found := re.search(r"/\S*libggml-cpu\S*", said)):
        return "unknown instructions"
    backend = ctypes.CDLL(found[0])
    backend.ggml_cpu_init()
    names = ("avx", "avx2", "f16c", "fma", "avx512", "avx512_bf16", "neon", "sve")
    has = [name.upper() for name in names if getattr(backend, f"ggml_cpu_has_{name}", int)()]
    return " ".join(has) or "no AVX or NEON, so not a fair peer"


def bandwidth(threads: int) -> float:
    """Bytes a second that these threads read from memory, at best."""
    torch.set_num_threads(threads)
    memory, times = torch.ones(2**14, 2**13), []
    for read in (memory.sum, lambda: memory.sum(0), lambda: memory @ memory[0]) * 5:
        start = time.perf_counter()
        read()
        times.append(time.perf_counter() - start)
    return memory.nbytes / min(times)


if __name__ == "__main__":
    main(*sys.argv[1:])
