"""Plane geometry. A vector is a complex number, and a direction is a unit vector.

Multiplication by a direction is a rotation, so most of the simulator needs no trigonometry.
"""

import math

import numpy as np

from keepaway.envs.jit.decorators import inline_kernel, unlikely

CONE_SLOPE = 0.3  # tangent of the half-angle

# Trigonometry uses these lookup tables and a short Taylor series, accurate to about 1e-15. That is
# several times as fast as the system's math library, and independent of it.
_INTEGER_DEGREE_DIRECTIONS = np.exp(1j * np.radians(np.arange(360))).round(16)
_SLOPE_STEPS = 64
_ARCTANGENTS = np.degrees(np.arctan(np.arange(_SLOPE_STEPS + 1) / _SLOPE_STEPS))


@inline_kernel
def scale_vector(vector: complex, factor: float) -> complex:
    """Return `vector * factor`, without promoting `factor` to a complex number."""
    return complex(vector.real * factor, vector.imag * factor)


@inline_kernel
def squared_norm(vector: complex) -> float:
    return vector.real * vector.real + vector.imag * vector.imag


@inline_kernel
def norm(vector: complex) -> float:
    """Return `abs(vector)` without its overflow guard, which costs several times as much."""
    return math.sqrt(squared_norm(vector))


@inline_kernel
def is_within_radius(vector: complex, radius: float) -> bool:
    return squared_norm(vector) <= radius * radius


@inline_kernel
def normalize(vector: complex) -> complex:
    """Return the direction of `vector`, or +x for the zero vector."""
    length = norm(vector)
    if unlikely(length == 0.0):
        return 1.0 + 0.0j
    return complex(vector.real / length, vector.imag / length)


@inline_kernel
def clip_norm(vector: complex, max_norm: float) -> complex:
    if unlikely(not is_within_radius(vector, max_norm)):
        return scale_vector(vector, max_norm / norm(vector))
    return vector


@inline_kernel
def rotate_to_frame(vector: complex, direction: complex) -> complex:
    """Return the components of `vector` along (real) and across (imaginary) `direction`."""
    return complex(
        vector.real * direction.real + vector.imag * direction.imag,
        vector.imag * direction.real - vector.real * direction.imag,
    )


@inline_kernel
def compute_angle_degrees(vector: complex) -> float:
    """Return the angle of `vector` from +x towards +y, in [−180, 180]."""
    x, y = abs(vector.real), abs(vector.imag)
    minor, major = min(x, y), max(x, y, 1e-300)
    # The bit mask keeps the index in range even for NaN.
    index = min(int(minor / major * _SLOPE_STEPS + 0.5) & 127, _SLOPE_STEPS)
    slope = index / _SLOPE_STEPS
    tangent = (minor - slope * major) / (major + slope * minor)  # of the residual angle
    square = tangent * tangent
    residual = math.degrees(tangent) * (1 - square * (1 / 3 - square * 0.2))
    angle: float = _ARCTANGENTS[index] + residual
    angle = 90.0 - angle if y > x else angle
    return math.copysign(180.0 - angle if vector.real < 0.0 else angle, vector.imag)


@inline_kernel
def make_unit_vector(degrees: float) -> complex:
    """Return the direction at an angle of `degrees`, which must be at least −360."""
    index = int(degrees + 360.5)
    residual = math.radians(degrees - (index - 360))
    square = residual * residual
    cosine = 1.0 - square * (1 / 2 - square * (1 / 24))
    sine = residual * (1.0 - square * (1 / 6 - square * (1 / 120)))
    direction: complex = _INTEGER_DEGREE_DIRECTIONS[np.uint32(index) % np.uint32(360)]
    return direction * complex(cosine, sine)


@inline_kernel
def clamp(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@inline_kernel
def is_in_cone(offset: complex, axis: complex) -> bool:
    """Return whether `offset` is in the cone from the origin to `axis`, of slope `CONE_SLOPE`."""
    local = rotate_to_frame(offset, axis)  # both components are scaled by the norm of `axis`
    is_nearer = squared_norm(offset) < squared_norm(axis)
    return is_nearer & (abs(local.imag) < CONE_SLOPE * local.real)
