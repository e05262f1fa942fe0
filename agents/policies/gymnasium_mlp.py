"""A small multilayer perceptron as a policy for any Gymnasium environment."""

import itertools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from keepaway.envs.jit.records import Float32Array
from keepaway.errors import InputError

MAX_WEIGHT_COUNT = 1_000_000
_MAX_HALF_RANGE = 1e6  # Wider bounds mean "unbounded", and do not indicate the scale.


class GymnasiumMlpPolicy:
    """The policy decode(w2 tanh(w1 x + b1) + b2), or decode(w x + b) if `hidden_size` is 0.

    x is the flattened observation, with each bounded component scaled to [−1, 1].
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        hidden_size: int,
    ) -> None:
        if not observation_space.is_np_flattenable or not action_space.is_np_flattenable:
            raise InputError(f"{observation_space=} and {action_space=} must have a fixed size")
        self._observation_space, self._action_space = observation_space, action_space
        flat_space: Any = spaces.flatten_space(observation_space)
        low, high = flat_space.low.astype(float), flat_space.high.astype(float)
        is_bounded = (high > low) & (high / 2 - low / 2 < _MAX_HALF_RANGE)
        low, high = np.where(is_bounded, low, -1.0), np.where(is_bounded, high, 1.0)
        self._center = (low + high) / 2
        self._scale = 2 / (high - low)
        hidden_sizes = [hidden_size] if hidden_size > 0 else []
        sizes = [len(low), *hidden_sizes, spaces.flatdim(action_space)]
        self._shapes = [(fan_out, fan_in + 1) for fan_in, fan_out in itertools.pairwise(sizes)]
        self.weight_count = sum(map(math.prod, self._shapes))
        if self.weight_count > MAX_WEIGHT_COUNT:
            raise InputError(
                f"network.hidden={hidden_size} gives {self.weight_count:,} weights, and the limit"
                f" is {MAX_WEIGHT_COUNT:,}; lower it, or use a smaller observation"
            )
        self.set_weights(np.zeros(self.weight_count, np.float32))
        self(observation_space.sample())  # Reject an unsupported action space immediately.

    def set_weights(self, weights: Float32Array) -> None:
        """Load a flat vector: each layer's matrix in row-major order, with the bias column last."""
        offsets = np.cumsum([math.prod(shape) for shape in self._shapes[:-1]], dtype=int)
        layers = map(np.ndarray.reshape, np.split(weights.astype(float), offsets), self._shapes)
        self._layers = [(layer[:, :-1].copy(), layer[:, -1]) for layer in layers]

    def __call__(self, observation: Any) -> Any:
        values = (spaces.flatten(self._observation_space, observation) - self._center) * self._scale
        for weights, bias in self._layers[:-1]:
            values = np.tanh(weights @ values + bias)
        weights, bias = self._layers[-1]
        outputs = weights @ values + bias
        if math.isnan(outputs[0]):  # A NaN input propagates to every output.
            raise ValueError(f"the observation is not finite: {observation}")
        return _decode_action(self._action_space, outputs)


def _decode_action(space: spaces.Space[Any], outputs: Any) -> Any:
    """Convert network outputs, of shape [flatdim(space)], to an element of `space`."""
    if isinstance(space, spaces.Discrete):
        return int(space.start + outputs.argmax())
    if isinstance(space, spaces.Box):
        values = outputs.reshape(space.shape)
        if space.is_bounded():
            values = space.low + (np.tanh(values) + 1) * (space.high / 2 - space.low / 2)
        if not np.issubdtype(space.dtype, np.floating):
            values = np.rint(values)
        return np.clip(values, space.low, space.high).astype(space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return (outputs > 0).astype(space.dtype).reshape(space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        indices = [logits.argmax() for logits in np.split(outputs, np.cumsum(space.nvec)[:-1])]
        return (space.start + np.reshape(indices, space.shape)).astype(space.dtype)
    if isinstance(space, spaces.Tuple | spaces.Dict):
        subspaces = list(space.values() if isinstance(space, spaces.Dict) else space)
        offsets = np.cumsum([spaces.flatdim(subspace) for subspace in subspaces])[:-1]
        actions = tuple(map(_decode_action, subspaces, np.split(outputs, offsets)))
        return dict(zip(space, actions, strict=True)) if isinstance(space, spaces.Dict) else actions
    raise InputError(
        f"action_space={space} must consist of Discrete, Box, MultiBinary or MultiDiscrete spaces"
    )
