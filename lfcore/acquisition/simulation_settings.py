"""What the user sets on the simulated microscope. Apart from it, because it loads torch."""

from dataclasses import dataclass

# A slide that glows evenly, for a white frame.
EVEN_FIELD = "even field"


@dataclass(frozen=True)
class SimulationSettings:
    """`photons` are those of the brightest pixel. `drift` is the speed of the specimen's
    motion: 0 holds it still. Another `seed` gives another specimen of the same kind."""

    specimen: str = "dendrites"
    photons: float = 2000
    drift: float = 1.0
    frames_per_second: float = 10
    seed: int = 1
