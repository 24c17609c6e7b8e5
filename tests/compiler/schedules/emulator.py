"""Run the CUDA rules' own source on the CPU, so that their logic is tested where there is no card."""

import ctypes
import subprocess
from dataclasses import replace
from pathlib import Path

import tvm

from orchestrator.compiler import build
from orchestrator.compiler.schedules import cpu, cuda
from orchestrator.compiler.schedules.cuda import embed
from orchestrator.compiler.schedules.cuda.kernel import Program

# A vector that is not aligned stops the process here, as it would stop a kernel.
_FLAGS = ["-std=c++17", "-Og", "-w", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"]
_FLAGS += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]


def emulate(monkeypatch, folder, machine):
    """Make builds for `llvm` use the CUDA rules, as chosen for `machine`."""

    def finalize(module, target):
        functions = [f for f in module.functions.values() if isinstance(f, tvm.tirx.PrimFunc)]
        _register({program.name: program for f in functions for program in Program.of(f)}.values(), folder)
        return cpu.BACKEND.finalize(module, target)

    backend = replace(
        cuda.BACKEND,
        machine=lambda *_: machine,
        finalize=finalize,
        schedule_generic=cpu.BACKEND.schedule_generic,
    )
    monkeypatch.setitem(build.BACKENDS, "llvm", backend)


def _register(programs, folder):
    """TVM looks for a kernel that no module has among its global functions."""
    source = Path(__file__).with_suffix(".h").read_text() + embed.source(programs)
    for p in programs:
        arguments = ", ".join(f"Pointer{{b[{i}]}}" for i in range(p.buffers))
        call = f"launch([](void** b) {{ {p.name}({arguments}); }}, given, {p.blocks}, {p.threads})"
        source += f'extern "C" void launch_{p.name}(void** given) {{ {call}; }}\n'
    (folder / "kernels.cc").write_text(source)
    subprocess.run(["g++", *_FLAGS, "kernels.cc", "-o", "kernels.so"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "kernels.so"))
    for p in programs:

        def launch(*args, p=p):
            library[f"launch_{p.name}"]((ctypes.c_void_p * p.buffers)(*args[: p.buffers]))

        tvm.register_global_func(p.name, launch, override=True)
