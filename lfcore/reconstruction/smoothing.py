"""One step of diffusion, on a volume that is held in cells."""

from functools import cache

import torch
from torch import Tensor

from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.operators.products import matmul

_FIRST, _LAST = slice(1), slice(-1, None)
_NEIGHBOURS = (slice(1, None), slice(-1)), (slice(-1), slice(1, None))


def diffuse(projector: SymmetricOperator, volume: Tensor, share: Tensor, *, onto: Tensor) -> None:
    """Add a multiple of the Laplacian of `volume` to `onto`. It moves light, and loses none.

    At 4 voxels per lenslet, about `share` of each voxel's light goes to its six neighbours. Other
    grids get the same spread in the specimen, as far as that is stable. Each volume of the batch
    has its own share.
    """
    optics, side = projector.optics, projector.voxels
    across = (share * (side / 4) ** 2).clamp(max=0.4).view(-1, 1, 1) / 7
    steepness = min(1.5, (optics.sample_pitch_um / side / optics.z_step_um) ** 2)
    deep, within = across * steepness, _laplacian_within(side, steepness, volume.device)
    onto.addcmul_(matmul(volume.view(-1, side**2), within).view_as(onto), across[:, 0])

    source, target = (v.view(*projector.period, -1, *projector.cell) for v in (volume, onto))
    # Nothing flows out at the first and last planes, as if they were their own neighbours.
    for own, other in (*_NEIGHBOURS, (_FIRST, _FIRST), (_LAST, _LAST)):
        target[:, :, :, own].addcmul_(source[:, :, :, other], deep[..., None])
    for lenslets, voxels in ((0, 4), (1, 5)):
        first, last = (
            [v.select(voxels, face).movedim(lenslets, 0) for v in (target, source)]
            for face in (0, -1)
        )
        for later, earlier in (_NEIGHBOURS[0], (_FIRST, _LAST)):
            first[0][later].addcmul_(last[1][earlier], across)
            last[0][earlier].addcmul_(first[1][later], across)


@cache
def _laplacian_within(side: int, steepness: float, device: torch.device) -> Tensor:
    """(S², S²): the Laplacian, without what flows in from the neighbouring cells and planes."""
    identity, at = torch.eye(side, device=device), torch.arange(side, device=device)
    line = ((at[:, None] - at).abs() == 1).float() - (2 + steepness) * identity
    return torch.kron(line, identity) + torch.kron(identity, line)
