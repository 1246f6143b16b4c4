"""Drawing made-up volumes in the 3D viewer, and measuring them in its picture."""

import numpy as np

from lfcore.io.volumes.volume import VolumeInfo
from plenoscope import Volume
from plenoscope.gui.microscope.display import DisplaySettings, VolumeScene
from plenoscope.gui.microscope.viewers.volume import VolumeViewer
from tests.support.windows import pixels


def draw(data, voxel_size_um=(1, 1, 1), judge=pixels, **settings):
    """Draw a ZYX array with these display settings, and return `judge` of the viewer."""
    view = VolumeViewer()
    view.resize(400, 400)
    view.show()
    volume = Volume(data.astype(np.float32), VolumeInfo(voxel_size_um, 0))
    settings = DisplaySettings(**{"axes": False, "scale_bar": False} | settings)
    view.show_scene(VolumeScene.from_volume(volume, settings, data.max() / np.prod(voxel_size_um)))
    drawn = judge(view)
    view.close()
    return drawn


def ball():
    """Return a ball of 10 µm in radius, on voxels of 2×0.5×0.5 µm."""
    z, y, x = np.indices((21, 81, 81))
    radius_um = np.sqrt((4 * (z - 10)) ** 2 + (y - 40) ** 2 + (x - 40) ** 2) / 2
    return 1000 / (1 + np.exp(radius_um - 10))


def bar_and_ball(data):
    """Return the picture's width, the 20 µm of its scale bar, and the ball's width by that bar."""
    picture = draw(
        data, (2, 0.5, 0.5), rendering="iso", surface=0.5, colours="green", scale_bar=True
    )
    green = (picture[..., 1] > picture[..., 0] + 20).any(0).sum()
    bar = (picture[-round(0.035 * len(picture))].min(-1) > 200).sum()
    return picture.shape[1], 20, 20 * green / bar
