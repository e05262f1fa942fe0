"""Counter-based random numbers (SplitMix64: Steele, Lea and Flood, 2014).

An RNG state depends only on the RNG key, the episode index and the stream index, so an episode is
reproducible in any process and in any order.
"""

import warnings
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from keepaway.envs.jit.decorators import inline_kernel, kernel
from keepaway.envs.jit.records import Record

# The uint64 overflow is intended. NumPy warns about it when kernels run as plain Python.
warnings.filterwarnings("ignore", "overflow encountered", RuntimeWarning, __name__)


class KeyPurpose(IntEnum):
    """The first element of a key path. Keys with different purposes give disjoint episodes."""

    TEST = 0
    VALIDATION = 1
    SEARCH = 2
    ONLINE = 3
    CANDIDATES = 4
    INSTANCE = 5


class RngStream(IntEnum):
    """The independent streams of one episode, so that draws from one never affect another."""

    WORLD = 0
    POLICY = 1
    LEARNER = 2
    VISION = 3


FIRST_ADVICE_STREAM = 16  # from this index on, one stream per player per cycle

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


class RngState(Record):
    counter: np.uint64


@inline_kernel
def _mix_bits(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def derive_key(seed: int, *path: int) -> int:
    """Return the RNG key for a set of episodes. Different paths give independent keys."""
    bits = np.random.SeedSequence(seed, spawn_key=path).generate_state(1, np.uint64)[0]
    return int(bits) >> 1  # fits a signed integer, so kernels see a single type


@kernel
def seed_rng(rng: RngState, rng_key: int, episode_index: int, stream_index: int) -> None:
    """Set `rng` to the start of a stream: an `RngStream` or an advice stream."""
    episode_seed = _mix_bits(np.uint64(rng_key) + np.uint64(episode_index) * _INCREMENT)
    rng.counter = _mix_bits(episode_seed + np.uint64(stream_index) * _INCREMENT)


@inline_kernel
def sample_bits(rng: RngState) -> np.uint64:
    rng.counter += _INCREMENT
    return _mix_bits(rng.counter)


@inline_kernel
def sample_uniform(rng: RngState, low: float, high: float) -> float:
    """Sample a float uniformly from [low, high)."""
    fraction = float(np.int64(sample_bits(rng) >> np.uint64(11))) * 2.0**-53
    return low + (high - low) * fraction


@kernel
def sample_index(rng: RngState, count: int) -> int:
    """Sample an integer uniformly from [0, count)."""
    return int(sample_uniform(rng, 0.0, float(count)))


def sample_uniform_array(rng_key: int, stream_index: int, count: int) -> NDArray[np.float64]:
    """Sample `count` floats uniformly from [0, 1).

    Unlike the output of NumPy's generators, the values never change between library versions, so
    stored files may depend on them.
    """
    samples = np.zeros(count)
    _fill_uniform(RngState.zeros(), rng_key, stream_index, samples)
    return samples


@kernel
def _fill_uniform(rng: RngState, rng_key: int, stream_index: int, out: NDArray[np.float64]) -> None:
    seed_rng(rng, rng_key, 0, stream_index)
    for index in range(len(out)):
        out[index] = sample_uniform(rng, 0.0, 1.0)
