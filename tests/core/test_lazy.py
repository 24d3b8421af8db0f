import itertools

import pytest

from cudalock.core.lazy import Lazy


def test_only_what_is_asked_for_is_made():
    source = itertools.count()
    numbers = Lazy(lambda: source)
    assert (numbers[2], numbers[:2], next(iter(numbers))) == (2, [0, 1], 0)
    assert next(source) == 3


def test_a_failure_never_passes_for_the_end():
    numbers = Lazy(lambda: (1 // each for each in (1, 0, 1)))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            list(numbers)
