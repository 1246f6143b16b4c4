"""The settings of the simulated microscope. The window needs them before it loads torch."""

from dataclasses import dataclass

# A slide that glows evenly, for a white frame.
EVEN_FIELD = "even field"
# The simulated microscopes, by the `geometry` of their optics.
LENSLET, FOURIER = "lenslet", "fourier"


@dataclass(frozen=True)
class SimulationSettings:
    """These settings control the simulation. `specimen` is a kind of specimen, or `EVEN_FIELD`."""

    specimen: str = "dendrites"
    # The mean number of photons in the brightest pixel.
    photons: float = 2000
    # The speed of the specimen's motion: 1 is the usual one, and 0 holds it still.
    drift: float = 1.0
    frames_per_second: float = 10
    # Another seed gives another specimen of the same kind.
    seed: int = 1
    microscope: str = LENSLET
