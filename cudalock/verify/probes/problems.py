"""Small problems with answers worked out on the CPU, in plain Python.

No framework takes part in its own reference. Inputs are multiples of 1/8, which half precision
and TF32 hold exactly, so one tight tolerance serves every GPU.
"""

import cmath
import math
import random
from typing import Any, List, NamedTuple, Tuple

from .steps import Failure

TOLERANCE = 2e-3  # of the largest expected value; rounding a result to fp16 costs up to 5e-4

HALF_TOLERANCE = 1e-2  # where steps on the way are rounded to fp16 too


class ReferenceProblem(NamedTuple):
    """Some inputs, and the answer that a framework should get from them."""

    inputs: Tuple[Any, ...]
    answer: List[Any]

    def check(self, result: List[Any], tolerance: float = TOLERANCE) -> str:
        """Compare nested lists of numbers with the answer."""
        got, wanted = _flat(result), _flat(self.answer)
        if len(got) != len(wanted):
            raise Failure(f"wrong result: {len(got)} values where the CPU has {len(wanted)}")
        scale = max(map(abs, wanted))
        errors = [abs(got[index] - value) / scale for index, value in enumerate(wanted)]
        for index, error in enumerate(errors):
            if not error <= tolerance:  # so worded that NaN fails
                raise Failure(
                    f"wrong result: value {index} is {got[index]:.6g} "
                    f"where the CPU has {wanted[index]:.6g}"
                )
        worst = max(errors)
        return f"matches the CPU to {worst:.0e}" if worst else "equals the CPU's result"


def matmul() -> ReferenceProblem:
    """Two matrices, and their product."""
    a, b = _values(1, 48, 64), _values(2, 64, 32)
    return ReferenceProblem((a, b), _product(a, b))


def convolution() -> ReferenceProblem:
    """A 3-channel image and eight 3x3 filters: cross-correlation without padding."""
    image, filters = _values(3, 3, 16, 16), _values(4, 8, 3, 3, 3)
    taps = [(c, i, j) for c in range(3) for i in range(3) for j in range(3)]
    answer = [
        sum(image[c][y + i][x + j] * weights[c][i][j] for c, i, j in taps)
        for weights in filters
        for y in range(14)
        for x in range(14)
    ]
    return ReferenceProblem((image, filters), answer)


def fft() -> ReferenceProblem:
    """A signal and its spectrum, in (real, imaginary) pairs."""
    signal = _values(5, 128)
    turn = -2j * cmath.pi / len(signal)
    spectrum = [
        sum(value * cmath.exp(turn * k * n) for n, value in enumerate(signal))
        for k in range(len(signal))
    ]
    return ReferenceProblem((signal,), [[value.real, value.imag] for value in spectrum])


def sparse_product() -> ReferenceProblem:
    """Two matrices, of which the first is mostly zeros, and their product."""
    a = [[value if abs(value) == 1 else 0.0 for value in row] for row in _values(6, 48, 64)]
    b = _values(7, 64, 8)
    return ReferenceProblem((a, b), _product(a, b))


def linear_solve() -> ReferenceProblem:
    """A matrix and two right-hand sides, with the solutions."""
    a, x = _values(8, 32, 32), _values(9, 32, 2)
    for index, row in enumerate(a):
        row[index] += len(a)  # a dominant diagonal keeps it well conditioned
    return ReferenceProblem((a, _product(a, x)), x)


def attention() -> ReferenceProblem:
    """Queries, keys and values of one head: 16 positions of 32 features."""
    queries, keys, values = (_values(seed, 16, 32) for seed in (12, 13, 14))
    scores = _product(queries, [list(column) for column in zip(*keys)])
    raised = [[math.exp(score / math.sqrt(32)) for score in row] for row in scores]
    weights = [[score / sum(row) for score in row] for row in raised]
    return ReferenceProblem((queries, keys, values), _product(weights, values))


def quantised_matmul() -> ReferenceProblem:
    """The weights, one row for each output, are -1, 0 or 1, which four bits hold exactly."""
    inputs = _values(15, 32, 64)
    weights = [[float(round(value)) for value in row] for row in _values(16, 32, 64)]
    return ReferenceProblem(
        (inputs, weights), _product(inputs, [list(column) for column in zip(*weights)])
    )


def polynomial() -> ReferenceProblem:
    """x * x + 3 * x + 1, for a kernel to compute."""
    values = _values(10, 256)
    return ReferenceProblem((values,), [x * x + 3 * x + 1 for x in values])


def sine() -> ReferenceProblem:
    """Sines. A kernel that computes them has to be linked with libdevice."""
    values = _values(11, 256)
    return ReferenceProblem((values,), [math.sin(x) for x in values])


def _values(seed: int, *shape: int) -> List[Any]:
    generator = random.Random(seed)

    def fill(shape: Tuple[int, ...]) -> Any:
        return [fill(shape[1:]) for _ in range(shape[0])] if shape else generator.randint(-8, 8) / 8

    return list(fill(shape))


def _product(a: List[List[float]], b: List[List[float]]) -> List[List[float]]:
    columns = list(zip(*b))
    return [[sum(x * y for x, y in zip(row, column)) for column in columns] for row in a]


def _flat(values: Any) -> List[float]:
    if isinstance(values, list):
        return [number for value in values for number in _flat(value)]
    return [values]
