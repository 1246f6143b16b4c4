"""Movies."""

import numpy as np
from PIL import Image

from lfcore.io.movies import write_movie


def test_the_same_pictures_give_the_same_bytes(tmp_path):
    rng, path, found = np.random.default_rng(0), tmp_path / "a.mp4", set()
    noise = rng.integers(0, 255, (8, 40, 48, 3), np.uint8)
    pictures = [np.asarray(Image.fromarray(one).resize((360, 320))) for one in noise]
    for _ in range(6):
        # The encoder's buffers get memory that has held other values.
        [np.full(size, rng.integers(255), np.uint8) for size in rng.integers(100, 100_000, 200)]
        write_movie(path, pictures, 10)
        found.add(path.read_bytes())
    assert len(found) == 1
