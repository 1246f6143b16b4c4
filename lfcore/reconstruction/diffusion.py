"""One step of diffusion, on a volume that is held in cells."""

from functools import cache

import torch
from torch import Tensor

from ..microscope.projector import Projector


def diffuse(projector: Projector, volume: Tensor, share: float, *, onto: Tensor) -> None:
    """Add a multiple of the Laplacian of `volume` to `onto`. It moves light, and loses none.

    At 4 voxels per lenslet, about `share` of each voxel's light goes to its six neighbours. Other
    grids get the same spread in the specimen, as far as that is stable.
    """
    optics, side = projector.optics, projector.voxels
    across = min(share * (side / 4) ** 2, 0.4) / 7
    deep = across * min(1.5, (optics.sample_pitch_um / side / optics.z_step_um) ** 2)
    within = _laplacian_within(side, volume.device)
    onto.view(-1, side**2).addmm_(volume.view(-1, side**2), within, alpha=across)

    source, target = (v.view(*projector.period, -1, *projector.cell) for v in (volume, onto))
    flow = source.diff(dim=3)
    target[:, :, :, :-1].add_(flow, alpha=deep)
    target[:, :, :, 1:].sub_(flow, alpha=deep)
    for lenslets, voxels in ((0, 4), (1, 5)):
        for own, other, shift in ((0, -1, 1), (-1, 0, -1)):
            beside = source.select(voxels, other).roll(shift, lenslets)
            target.select(voxels, own).add_(beside, alpha=across)


@cache
def _laplacian_within(side: int, device: torch.device) -> Tensor:
    """(S², S²): the lateral Laplacian, without what flows in from the neighbouring cells."""
    identity, at = torch.eye(side, device=device), torch.arange(side, device=device)
    line = ((at[:, None] - at).abs() == 1).float() - 2 * identity
    return torch.kron(line, identity) + torch.kron(identity, line)
