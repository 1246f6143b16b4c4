"""Lytro files made from the published layout, and a camera that shares no code with the product."""

import hashlib
import io
import json
import struct
import tarfile
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import scipy.io
from PIL import Image

from lfcore.plenoptic.training.scenes import render_light_field
from tests.support.paths import SHARED_DATA

DATA = SHARED_DATA / "camera"
needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="the real light fields (../shared/data/camera) are not here"
)

SEED = 5
GAINS = {"r": 1.4, "gr": 1.0, "gb": 1.0, "b": 1.7}
MATRIX = np.array([[2.0, -0.7, -0.3], [-0.3, 1.6, -0.3], [0.0, -0.8, 1.8]])


def sha1(content):
    return f"sha1-{hashlib.sha1(content).hexdigest()}"


def container(table, contents, table_last=False):
    def section(kind, content):
        head = b"\x89LF" + kind + b"\r\n\x1a\n" + struct.pack(">II", 0, len(content))
        return head + sha1(content).encode() + bytes(35) + content + bytes(-len(content) % 16)

    sections = [section(b"C", content) for content in contents]
    sections.insert(len(sections) if table_last else 0, section(b"M", json.dumps(table).encode()))
    return b"\x89LFP\r\n\x1a\n" + struct.pack(">II", 1, 0) + b"".join(sections)


def pack(counts, bits):
    if bits == 12:
        a, b = counts.reshape(-1, 2).T
        parts = [a >> 4, (a & 15) << 4 | b >> 8, b & 255]
    else:
        four = counts.reshape(-1, 4).T
        parts = [*(four >> 2), sum((four[i] & 3) << 2 * i for i in range(4))]
    return np.stack(parts, 1).astype(np.uint8).tobytes()


@dataclass(frozen=True)
class Camera:
    illum: bool
    shape: tuple[int, int]
    rotation: float = 0.004
    offset: tuple[float, float] = (2.3, -3.1)
    serial: str = "A1"

    @property
    def pitch(self):
        return (20 if self.illum else 13.9) / 1.4

    @property
    def levels(self):
        """Bits, black and white."""
        return (10, 64, 1023) if self.illum else (12, 168, 4095)

    def lenslets(self, x, y):
        """The centre of the lenslet over each point, as x + iy."""
        turn = self.pitch * np.exp(1j * self.rotation)
        origin = complex(self.shape[1] / 2 + self.offset[0], self.shape[0] / 2 + self.offset[1])
        z, rows = (x + 1j * y - origin) / turn, np.sqrt(3) * 1.0004
        # Even rows and odd rows each make a rectangular grid.
        even = np.round(z.real) + 1j * rows * np.round(z.imag / rows)
        odd = np.floor(z.real) + 0.5 + 1j * rows * (np.floor(z.imag / rows) + 0.5)
        return np.where(abs(z - even) < abs(z - odd), even, odd) * turn + origin

    def expose(self, scene, seed=0, noise=0.002):
        """Sensor counts. `scene(y, x, r, c)` is the linear sRGB, (..., 3), of the ray that meets
        the view at offset (r, c) at (y, x), in pixels of the decoded views from their middle."""
        _, black, white = self.levels
        counts = np.empty(self.shape, np.uint16)
        rng = np.random.default_rng(seed)
        middle = complex(self.shape[1] - 1, self.shape[0] - 1) / 2
        colours = np.array([[1, 0], [2, 1]] if self.illum else [[2, 1], [1, 0]])
        response = np.linalg.inv(MATRIX) / np.array([[GAINS[k]] for k in ("r", "gr", "b")])
        for top in range(0, self.shape[0], 64):
            y, x = np.mgrid[top : min(top + 64, self.shape[0]), : self.shape[1]]
            centres, turn = self.lenslets(x, y), np.exp(-1j * self.rotation)
            under = (x + 1j * y - centres) * turn
            place = (centres - middle) * turn / (self.pitch * np.sqrt(3) / 2)
            light = scene(place.imag, place.real, under.imag, under.real)
            light = (light * response[colours[y % 2, x % 2]]).sum(-1)
            radius = abs(under) / self.pitch
            shade = (1 - radius**2) / (1 + np.exp((radius - 0.47) * 35))
            shade *= 1 - 0.25 * abs(centres - middle) ** 2 / abs(middle) ** 2
            light = light * shade + noise * rng.standard_normal(x.shape)
            counts[top : top + 64] = (black + light * (white - black)).clip(0, white).round()
        return counts

    def white(self):
        return self.expose(lambda y, x, r, c: np.full(3, 0.9), seed=1)

    def metadata(self, zoom=100, focus=500, exposure=0.01, first_layout=False):
        bits, black, white = self.levels
        raw = {
            "pixelFormat": {
                "black": dict.fromkeys(GAINS, black),
                "white": dict.fromkeys(GAINS, white),
            },
            "pixelPacking": {"bitsPerPixel": bits, "endianness": "little" if self.illum else "big"},
            "mosaic": {"tile": "r,gr:gb,b", "upperLeftPixel": "gr" if self.illum else "b"},
        }
        image = {"height": self.shape[0], "width": self.shape[1], "orientation": 1}
        colour, matrix = {"whiteBalanceGain": GAINS}, MATRIX.ravel().tolist()
        if self.illum and not first_layout:
            image |= raw | {"color": colour | {"ccm": matrix}}
        else:
            colour |= {"ccmRgbToSrgbArray": matrix, "gamma": 0.41666}
            image |= {"rawDetails": raw, "color": colour}
        devices = {
            "sensor": {"pixelPitch": 1.4e-6},
            # The rotation has the wrong sign, as it may in real files.
            "mla": {"lensPitch": self.pitch * 1.4e-6, "rotation": -self.rotation},
            "lens": {"zoomStep": zoom, "focusStep": focus},
            "shutter": {"frameExposureDuration": exposure},
        }
        return {"image": image, "devices": devices}

    def capture(self, counts, metadata=None, **frame):
        """The bytes of an .lfp or an .lfr."""
        parts = {
            "imageRef": pack(counts, self.levels[0]),
            "metadataRef": json.dumps(metadata or self.metadata()).encode(),
            "privateMetadataRef": json.dumps({"camera": {"serialNumber": self.serial}}).encode(),
        }
        frames = [{"frame": {key: sha1(content) for key, content in parts.items()} | frame}]
        table = {"frames": frames} if self.illum else {"picture": {"frameArray": frames}}
        decoy = json.dumps({"image": {"width": 8500, "height": 5905}}).encode()
        return container(table, [decoy, *parts.values()], table_last=self.illum)

    def white_files(self, number, counts, **settings):
        frame = {
            "metadata": self.metadata(**settings, first_layout=True),
            "privateMetadata": {"camera": {"serialNumber": self.serial}},
        }
        text = json.dumps({"master": {"picture": {"frameArray": [{"frame": frame}]}}})
        return {
            f"MOD_{number:04}.RAW": pack(counts, self.levels[0]),
            f"MOD_{number:04}.TXT": text.encode() + b"\0\xff junk",
        }


SMALL_F01, SMALL_ILLUM = Camera(False, (480, 560)), Camera(True, (640, 800), -0.002)
F01, ILLUM = Camera(False, (3280, 3280)), Camera(True, (5368, 7728), -0.001)


def write_tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_data_c(path, files):
    entries = [{"name": name, "dataRef": sha1(content)} for name, content in files.items()]
    path.write_bytes(container({"files": entries}, files.values()))


def wallpaper(y, x):
    waves = [np.sin(0.9 * x + 0.3 * y), np.sin(0.8 * y - 0.35 * x), np.sin(0.23 * x + 0.31 * y)]
    grey = 0.5 + 0.14 * waves[0] + 0.14 * waves[1]
    return np.stack([grey + 0.1 * waves[2], grey, grey - 0.1 * waves[2]], -1)


NEAR, FAR, HALF_SIDE = 0.5, -0.4, 11


def card_before_wall(y, x, r, c):
    on_card = np.maximum(abs(y + NEAR * r), abs(x + NEAR * c)) < HALF_SIDE
    card = wallpaper(x + NEAR * c, y + NEAR * r) * (1.1, 0.6, 0.4)
    return np.where(on_card[..., None], card, wallpaper(y + FAR * r, x + FAR * c))


def real_capture(name):
    """A real first-generation sensor frame in a container, with another such camera's metadata.

    Its white balance was for another light, and is left out.
    """
    counts = np.asarray(Image.open(DATA / "lytro" / "f01_raw_mosaic" / name), np.uint16) * 16
    metadata = json.loads((DATA / "lytro" / "metadata" / "IMG_0001__frame.json").read_text())
    del metadata["image"]["color"]["whiteBalanceGain"]
    return F01.capture(counts, metadata)


def distance_from_authors(grid):
    """The largest, in pixels, from the regular grid through their centres, which they rounded."""
    stored = scipy.io.loadmat(DATA / "lytro" / "f01_raw_mosaic" / "image_cords.mat")["image_cords"]
    theirs = stored.reshape(-1, 2)[:, ::-1] - 1.0
    lenslets = grid.to_lenslets(*theirs.T).round()
    design = np.column_stack([lenslets, np.ones(len(theirs))])
    regular = design @ np.linalg.lstsq(design, theirs)[0]
    return np.hypot(*(regular - grid.to_pixels(*lenslets.T)).T).max()


def write_views(folder, views, name=lambda r, c, n: f"input_Cam{n:03}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for n, (r, c) in enumerate(np.ndindex(views.shape[:2])):
        Image.fromarray(views[r, c]).save(folder / name(r, c, n), compress_level=1)
    return folder


@cache
def rendered(seed=SEED, grid=(5, 5), shape=(64, 80), disparities=(-1.5, 1.5)):
    """Views and their true disparity, which nobody may change."""
    arrays = [part.numpy() for part in render_light_field(seed, grid, shape, disparities)]
    for array in arrays:
        array.flags.writeable = False
    return arrays
