"""The list of motifs."""

import contextlib

from properties.sizes import Unfit

MOTIFS = []


def motif(weight=1):
    def register(function):
        MOTIFS.extend([function] * weight)
        return function

    return register


def grow(b, count):
    """Add motifs. One often follows itself or its kin, since most rules match such pairs."""
    chosen = b.rng.choice(MOTIFS)
    for _ in range(count):
        with contextlib.suppress(Unfit):
            chosen(b)
        if b.chance(0.75):
            kin = [each for each in MOTIFS if each.__module__ == chosen.__module__]
            chosen = b.rng.choice(kin if b.chance(0.4) else MOTIFS)
