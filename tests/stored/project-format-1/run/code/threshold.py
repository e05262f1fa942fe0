from pathlib import Path

import numpy as np

from keepaway import toolkit as kw

OFFSETS = np.load(Path(__file__).with_name("offsets.npy"))


@kw.parameters([1.0])
def policy(situation, parameters):
    return int(kw.space(situation, kw.me(situation)) < parameters[0] + OFFSETS[0])
