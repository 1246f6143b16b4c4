"""Small files whose headers claim absurd sizes."""

import struct

import h5py
import tifffile
import zarr
from PIL import Image

from tests.support.reading import ONE


def patched_tiff(path, **tags):
    tifffile.imwrite(path, ONE[0], metadata=None, compression="zlib", tile=(16, 16))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in tags.items():
            tiff.pages.first.tags[name].overwrite(value, dtype=4)


def described_tiff(path, text):
    tifffile.imwrite(path, ONE[0], description=text, metadata=None)


def huge_bmp(path):
    Image.new("L", (9, 9)).save(path, "BMP")
    whole = path.read_bytes()
    path.write_bytes(whole[:18] + struct.pack("<ii", 10**6, 10**6) + whole[26:])


def huge_hdf5(path, shape):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", shape, "u2", chunks=(1, 16, 16))


# Each of these writes one such file to the path that it is given.
ABSURD = {
    "page": lambda path: patched_tiff(path, ImageWidth=2**31, ImageLength=2**31),
    "tile": lambda path: patched_tiff(path, TileWidth=2**20, TileLength=2**20),
    "imagej": lambda path: described_tiff(path, f"ImageJ=1.54\nimages={10**12}\nframes={10**12}"),
    "shape": lambda path: described_tiff(path, f'{{"shape": [{10**12}, 20, 30]}}'),
    "ome": lambda path: described_tiff(
        path,
        f'<OME><Image><Pixels DimensionOrder="XYZCT" SizeC="1" SizeZ="1" SizeT="{10**12}">'
        "<TiffData/></Pixels></Image></OME>",
    ),
    "bmp": huge_bmp,
    "hdf5 frames": lambda path: huge_hdf5(path, (10**12, 20, 30)),
    "hdf5 pixels": lambda path: huge_hdf5(path, (2, 10**6, 10**6)),
    "zarr": lambda path: zarr.create_array(path, shape=(10**6, 10**6), chunks=(9, 9), dtype="u2"),
}
