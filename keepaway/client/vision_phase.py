"""Inferring the cycles in which external takers are blind, so that the keepers can match them."""

from collections.abc import Sequence
from typing import NamedTuple

from keepaway.envs.soccer.perception.visual_sensor import VISION_PERIOD_CYCLES


class VisionPhase(NamedTuple):
    blind_time: int = 0  # Server time, modulo VISION_PERIOD_CYCLES; arbitrary if unknown.
    warning: str | None = None  # Why the players' phases may differ, and the fix.


def infer_vision_phase(join_times: Sequence[int | None], is_synchronous: bool) -> VisionPhase:
    """Return the first taker's phase. A synchronous server blinds a player in its first cycle."""
    times = [time for time in join_times if time is not None]
    if not is_synchronous:
        return VisionPhase(0, "the server runs in real time; start it with server::synch_mode=1")
    if len(times) < len(join_times):
        return VisionPhase(0, "the takers were already connected; start them after this command")
    if any((time - times[0]) % VISION_PERIOD_CYCLES for time in times):
        return VisionPhase(times[0], "the takers joined in different cycles; start them together")
    return VisionPhase(times[0])
