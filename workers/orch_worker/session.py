"""The process that serves one lease: TVM's own server loop, with `orch.call` added."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any, BinaryIO

import tvm_ffi
from tvm.rpc import _ffi_api as rpc_api
from tvm.rpc import server as stock_server
from tvm.support.utils import tempdir

from orch_worker import cores, cuda, locks, neighbours, protocol
from orch_worker.cache import Cache
from orch_worker.child import Link
from orch_worker.protocol import FaultError, Have, Hello, Idle, Put, RoundRequest, WorkerInfo
from orch_worker.rounds import Rounds
from orch_worker.runtimes import tvm_vm  # noqa: F401  (rounds fork with it imported)
from orch_worker.spec import WorkerSpec


def serve(link: Link, spec: WorkerSpec, info: WorkerInfo) -> None:
    """Tells the worker ("locked", None), then ("holder", name) and ("call", seconds it may take)."""
    card = info.hardware.get("gpu_uuid")
    lock_fds = locks.acquire([*locks.core_names(spec.cores), *([f"gpu-{card}"] if card else [])])
    link.tell(("locked", None))
    cores.pin(spec.cores)
    # For a stock client, whose kernels run in this very process.
    os.environ.update(TVM_NUM_THREADS=str(spec.threads), TVM_BIND_THREADS="0")
    os.environ["CUDA_VISIBLE_DEVICES"] = card or ""  # by UUID, as CUDA and NVML number the cards differently
    with Cache(Path(spec.cache), spec.cache_limit_bytes) as cache:
        if card and "cuda_runtime" in info.software:
            cuda.enable(cache)
        rounds = Rounds(spec, lock_fds, cache.scratch)
        tempfile.tempdir = str(cache.scratch)  # which is cleared even if this process is killed
        stock_server._server_env([], tempdir())
        tvm_ffi.register_global_func(
            protocol.FUNCTION, _Calls(link, spec, info, cache, rounds).call, override=True
        )
        rpc_api.ServerLoop(link.fds[0])


class _Calls:
    def __init__(self, link: Link, spec: WorkerSpec, info: WorkerInfo, cache: Cache, rounds: Rounds) -> None:
        self._link, self._info, self._cache, self._rounds = link, info, cache, rounds
        self._spec = spec
        self._upload = contextlib.ExitStack()
        self._file: BinaryIO | None = None
        self._digest = hashlib.sha256()

    def call(self, frame: bytes) -> bytes:
        kind, fields, payload = protocol.decode(frame)
        try:
            if kind not in protocol.REQUESTS:
                raise FaultError("version", f"this worker does not know the request {kind}; upgrade it")
            request = protocol.build(protocol.REQUESTS[kind], fields)
            self._link.tell(("call", getattr(request, "timeout_s", 0)))
            reply = self._answer(request, payload)
        except FaultError as fault:
            reply = protocol.encode(fault)
        except OSError as error:
            message = f"the worker cannot write its cache ({error.strerror}); free space on {self._info.host}"
            reply = protocol.encode(FaultError("worker_disk", message))
        self._link.tell(("call", len(reply) / protocol.SLOWEST_LINK_BYTES_PER_S))
        return reply

    def _answer(self, request: Any, payload: bytes) -> bytes:
        match request:
            case Hello():
                self._link.tell(("holder", request.holder))
                return protocol.encode(self._info)
            case Idle():
                return protocol.encode({"busy": neighbours.disturbance(self._spec.cores, self._spec.gpu)})
            case Have():
                return protocol.encode({"have": self._have(request.sha256)})
            case Put():
                self._put(request, payload)
                return protocol.encode({})
            case _:
                assert isinstance(request, RoundRequest)
                files = (self._cache.path(_name(sha256)) for sha256 in (request.model, request.feed))
                return protocol.encode(*self._rounds.run(request, *files))

    def _have(self, sha256: str) -> bool:
        """Reads the file through, so that one damaged on disk is uploaded again and never timed."""
        path = self._cache.get(_name(sha256))
        if path is None:
            return False
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while chunk := file.read(protocol.CHUNK_BYTES):
                digest.update(chunk)
                self._link.tell(("call", 0))
        if digest.hexdigest() != sha256:
            self._cache.discard(_name(sha256))
        return digest.hexdigest() == sha256

    def _put(self, request: Put, chunk: bytes) -> None:
        with self._upload as upload:  # leaving it commits the file, or discards it after an error
            if request.offset == 0:
                draft = upload.enter_context(self._cache.write(_name(request.sha256)))
                self._file, self._digest = upload.enter_context(draft.open("wb")), hashlib.sha256()
            assert self._file
            self._file.write(chunk)
            self._digest.update(chunk)
            if request.offset + len(chunk) < request.size:
                self._upload = upload.pop_all()
            elif self._digest.hexdigest() != request.sha256:
                raise FaultError("upload", "a file changed on its way to the worker; submit again")


def _name(sha256: str) -> str:
    """TVM picks its loader by the suffix, and nothing else minds it."""
    return f"{sha256}.so"
