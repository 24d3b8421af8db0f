"""ONNX Runtime, which lists its CUDA provider even when that cannot load."""

import contextlib
import os
import tempfile
from typing import IO, Any, Iterator, List

from . import onnx_model, problems
from .steps import DEVICE, Failure, Job, Step

CUDA = "CUDAExecutionProvider"


def load(job: Job) -> str:
    """Import the package, and return its version."""
    import onnxruntime

    return str(onnxruntime.__version__)


def libraries(job: Job) -> str:
    """Check that it is a CUDA build where one is wanted."""
    import onnxruntime

    if CUDA in onnxruntime.get_available_providers():
        return "a CUDA build"
    if job.wants_gpu:
        raise Failure(f"onnxruntime {onnxruntime.__version__} is a build without CUDA")
    return "a CPU build"


def matmul(job: Job) -> str:
    """Multiply two matrices."""
    problem = problems.matmul()
    return problem.check(_run(job, "MatMul", *problem.inputs))


def convolution(job: Job) -> str:
    """Convolve an image with some filters."""
    problem = problems.convolution()
    return problem.check(_run(job, "Conv", [problem.inputs[0]], problem.inputs[1]))


def _run(job: Job, operator: str, *inputs: List[Any]) -> List[Any]:
    import numpy
    import onnxruntime

    provider = CUDA if job.device == "cuda" else "CPUExecutionProvider"
    with _captured_log() as log:
        session = onnxruntime.InferenceSession(onnx_model.model(operator), providers=[provider])
        log.seek(0)
        complaints = log.read().decode(errors="replace").replace("\0", "")
    if provider not in session.get_providers():
        raise Failure(f"the work fell back to the CPU\n{complaints}")
    session.disable_fallback()
    arrays = [numpy.array(values, "float32") for values in inputs]
    return list(session.run(None, dict(zip(onnx_model.INPUTS, arrays)))[0].tolist())


@contextlib.contextmanager
def _captured_log() -> Iterator[IO[bytes]]:
    """The reason for a fallback is only printed: by native code, or by Python."""
    saved = [os.dup(number) for number in (1, 2)]
    with tempfile.TemporaryFile(buffering=0) as log:
        try:
            for number in (1, 2):
                os.dup2(log.fileno(), number)
            with open(1, "w", 1, closefd=False) as text, contextlib.redirect_stdout(text):
                yield log
        finally:
            for number, original in enumerate(saved, 1):
                os.dup2(original, number)
                os.close(original)


STEPS = [
    Step("import", load, gate=True),
    Step("libraries", libraries, gate=True),
    Step("matmul", matmul, DEVICE, gate=True),
    Step("convolution", convolution, DEVICE),
]
