"""Comparison of compiled SIMD operations and table-based trigonometry with NumPy."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from keepaway.envs.jit import simd
from keepaway.envs.soccer.geometry import compute_angle_degrees, make_unit_vector

VECTORS = arrays(np.float32, simd.SIMD_WIDTH, elements=st.floats(-100, 100, width=32))


def apply_simd_operations(first, second, output):
    a, b = simd.load(first), simd.load(second)
    value = simd.where((a > b) & (a <= 50) | (b == 0), -a / (1 + abs(b)), simd.sqrt(abs(a * b)))
    value -= simd.minimum(a, b) - 2 * simd.maximum(a, simd.broadcast(3))
    value += -(a > 0.1) + (a > 5) + (b > 5)
    simd.store(output, value)
    return simd.argmax(value), simd.find_first_true(a >= 99), simd.reduce_sum(value)


compiled_operations = numba.njit(apply_simd_operations)


@given(VECTORS, VECTORS)
def test_compiled_simd_matches_numpy(first, second):
    actual, expected = np.zeros((2, simd.SIMD_WIDTH), np.float32)
    expected_reductions = apply_simd_operations(first, second, expected)
    assert compiled_operations(first, second, actual) == expected_reductions
    assert (actual == expected).all()


def test_table_trigonometry_matches_numpy():
    rng = np.random.default_rng(0)
    degrees = np.concatenate([rng.uniform(-180, 180, 5000), np.arange(-179, 181)])
    directions = np.exp(1j * np.radians(degrees))
    assert list(map(make_unit_vector, degrees)) == pytest.approx(directions, abs=2e-15, rel=0)
    actual = [compute_angle_degrees(7 * direction) for direction in directions]
    assert actual == pytest.approx(degrees, abs=1e-13, rel=0)
    assert list(map(compute_angle_degrees, (0j, 1j, -1 + 0j, 1 - 1j))) == [0, 90, 180, -45]
