"""SIMD geometry for the 25 GetOpen targets, with one target in each lane."""

import math

import numpy as np

from keepaway.envs.jit import simd
from keepaway.envs.jit.decorators import kernel, simd_kernel
from keepaway.envs.jit.records import Array
from keepaway.envs.jit.simd import SIMD_WIDTH, SimdVector, multiply_add
from keepaway.envs.soccer.geometry import CONE_SLOPE, squared_norm
from keepaway.envs.soccer.players.roles import GET_OPEN_TARGETS

# Target coordinates for field_size=1. The padding lanes repeat the first targets, so `simd.argmax`
# never returns a padding lane.
_TARGET_X = np.resize(GET_OPEN_TARGETS.real, SIMD_WIDTH).astype(np.float32)
_TARGET_Y = np.resize(GET_OPEN_TARGETS.imag, SIMD_WIDTH).astype(np.float32)

# arccos(x) / sqrt(1 − x) on [0, 1], highest power first (Abramowitz and Stegun, 4.4.46).
_ARCCOS_COEFFICIENTS = (
    *(-0.0012624911, 0.0066700901, -0.0170881256, 0.0308918810),
    *(-0.0501743046, 0.0889789874, -0.2145988016, 1.5707963050),
)


@simd_kernel
def compute_offsets(field_size: float, origin: complex) -> tuple[SimdVector, SimdVector]:
    """Return the x and y components of the offset from `origin` to each target."""
    scale = simd.broadcast(field_size)
    x = simd.load(_TARGET_X) * scale - np.float32(origin.real)
    y = simd.load(_TARGET_Y) * scale - np.float32(origin.imag)
    return x, y


@simd_kernel
def compute_distances(field_size: float, origin: complex) -> SimdVector:
    """Return the distance from `origin` to each target."""
    x, y = compute_offsets(field_size, origin)
    return simd.sqrt(multiply_add(x, x, y * y))


@simd_kernel
def dot(x: SimdVector, y: SimdVector, vector: complex) -> SimdVector:
    """Return the dot product of (x, y) with `vector`, in each lane."""
    return multiply_add(x, vector.real, y * vector.imag)


@simd_kernel
def compute_cone_mask(x: SimdVector, y: SimdVector, offset: complex) -> SimdVector:
    """Return `geometry.is_in_cone(offset, axis)`, with (x, y) as the axis in each lane."""
    is_nearer = simd.broadcast(squared_norm(offset)) < multiply_add(x, x, y * y)
    return is_nearer & (abs(dot(y, -x, offset)) < CONE_SLOPE * dot(x, y, offset))


@simd_kernel
def arccos(adjacent: SimdVector, hypotenuse: SimdVector) -> SimdVector:
    """Return arccos(adjacent / hypotenuse) in radians, in each lane."""
    cosine = simd.minimum(abs(adjacent) / hypotenuse, simd.broadcast(1.0))
    polynomial = simd.broadcast(_ARCCOS_COEFFICIENTS[0])
    for coefficient in _ARCCOS_COEFFICIENTS[1:]:
        polynomial = multiply_add(polynomial, cosine, coefficient)
    acute_angle = polynomial * simd.sqrt(1.0 - cosine)
    return simd.where(adjacent >= 0.0, acute_angle, math.pi - acute_angle)


@kernel
def find_best_index(scores: Array[np.float32], count: int) -> int:
    """Return the index of the first maximum of `scores[:count]`."""
    best_index, max_score = 0, scores[0]
    for index in range(1, count):
        if scores[index] > max_score:
            best_index, max_score = index, scores[index]
    return best_index
