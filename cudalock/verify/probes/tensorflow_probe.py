"""TensorFlow, from 1.15 on. Where a library is missing, it logs that and sees no GPU."""

import ctypes
import os
from typing import Any, Callable, List

from . import problems
from .steps import DEVICE, Failure, Job, Skip, Step
from .system import library_name


def load(job: Job) -> str:
    """Import the package, and return its version."""
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # or it takes all of the GPU's memory
    import tensorflow as tf

    if not tf.executing_eagerly():
        tf.compat.v1.enable_eager_execution()
    tf.config.set_soft_device_placement(False)  # or an operator with no GPU kernel moves quietly
    return str(tf.__version__)


def libraries(job: Job) -> str:
    """Check that it is a CUDA build where one is wanted."""
    import tensorflow as tf

    if tf.test.is_built_with_cuda():
        return "a CUDA build"
    if job.wants_gpu:
        raise Failure(f"tensorflow {tf.__version__} is a build without CUDA")
    return "a CPU build"


def device(job: Job) -> str:
    """Check that values reach the device and come back, and return its name."""
    import tensorflow as tf

    if job.device == "cuda" and not tf.config.experimental.list_physical_devices("GPU"):
        raise Failure("\n".join(["the work fell back to the CPU", *_unloadable(tf)]))
    problem = problems.polynomial()
    problem.check(_run(job, lambda x: x * x + 3 * x + 1, *problem.inputs))
    return "the GPU" if job.device == "cuda" else "the CPU"


def _unloadable(tf: Any) -> List[str]:
    """The loader's words on the two libraries whose names the build records."""
    info: Any = getattr(tf.sysconfig, "get_build_info", dict)()
    major = str(info.get("cuda_version", "")).partition(".")[0]
    for stem, number in (("cublas", major), ("cudnn", info.get("cudnn_version"))):
        try:
            if number:
                ctypes.CDLL(library_name(stem, number))
        except OSError as error:
            return [str(error)]
    return []


def matmul(job: Job) -> str:
    """Multiply two matrices."""
    import tensorflow as tf

    problem = problems.matmul()
    return problem.check(_run(job, tf.matmul, *problem.inputs))


def convolution(job: Job) -> str:
    """Convolve an image with some filters."""
    import tensorflow as tf

    def convolve(image: Any, filters: Any) -> Any:  # with the channels last
        image, filters = tf.transpose(image, (0, 2, 3, 1)), tf.transpose(filters, (2, 3, 1, 0))
        return tf.transpose(tf.nn.conv2d(image, filters, [1] * 4, "VALID"), (0, 3, 1, 2))

    problem = problems.convolution()
    return problem.check(_run(job, convolve, [problem.inputs[0]], problem.inputs[1]))


def fft(job: Job) -> str:
    """Take a Fourier transform."""
    import tensorflow as tf

    problem = problems.fft()
    spectrum = _run(job, lambda x: tf.signal.fft(tf.complex(x, 0 * x)), *problem.inputs)
    return problem.check([[value.real, value.imag] for value in spectrum])


def linear_solve(job: Job) -> str:
    """Solve a linear system."""
    import tensorflow as tf

    problem = problems.linear_solve()
    return problem.check(_run(job, tf.linalg.solve, *problem.inputs))


def compiled_kernel(job: Job) -> str:
    """Compile and run a function with XLA.

    Keras compiles its optimisers with XLA, which needs ptxas and libdevice.
    """
    import tensorflow as tf

    try:
        kernel = tf.function(lambda x: tf.sin(x), jit_compile=True, autograph=False)
    except TypeError:
        raise Skip("needs TensorFlow 2.5 or later") from None
    problem = problems.sine()
    return problem.check(_run(job, kernel, *problem.inputs))


def _run(job: Job, operation: Callable[..., Any], *inputs: List[Any]) -> List[Any]:
    import tensorflow as tf

    kind = "GPU" if job.device == "cuda" else "CPU"
    with tf.device(f"/{kind}:0"):
        result = operation(*(tf.identity(tf.constant(values, tf.float32)) for values in inputs))
    if kind not in result.device:
        raise Failure("the work fell back to the CPU")
    return list(result.numpy().tolist())


STEPS = [
    Step("import", load, gate=True),
    Step("libraries", libraries, gate=True),
    Step("device", device, DEVICE, gate=True),
    Step("matmul", matmul, DEVICE),
    Step("convolution", convolution, DEVICE),
    Step("FFT", fft, DEVICE),
    Step("linear solve", linear_solve, DEVICE),
    Step("compiled kernel", compiled_kernel, DEVICE),
]
