"""TVM's failures as one line."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.errors import BuildError, OrchError

_MAX_CAUSE = 240  # characters; TVM's messages can hold a whole function


@contextmanager
def explained(what: str, fix: str = "time the model with --runtimes onnxruntime instead") -> Iterator[None]:
    """Turn any failure but the system's into a BuildError. TVM raises many unrelated types."""
    try:
        yield
    except (OrchError, OSError):
        raise
    except MemoryError as error:
        raise BuildError(f"{what}: out of memory; use a smaller model or batch") from error
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        cause = cause if len(cause) <= _MAX_CAUSE else f"{cause[:_MAX_CAUSE]}..."
        raise BuildError(f"{what}: {cause.rstrip('.')}; {fix}") from error
