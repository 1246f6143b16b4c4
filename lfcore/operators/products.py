"""The matrix products that the operator spends its time in.

On a CPU they go to oneDNN. torch's own go to MKL, which takes twice as long on an AMD processor.
"""

import torch
from torch import Tensor

from lfcore.common.devices import has_onednn

_POINTWISE = [0, 0], [1, 1], [1, 1]


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, without gradients."""
    if not _has_onednn(left):
        return left @ right
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return result


class BatchedProduct:
    """Of (columns, frequencies, inputs) spectra and (frequencies, inputs, outputs) matrices."""

    def __init__(self, matrices: Tensor) -> None:
        self._matrices = matrices

    @property
    def matrices(self) -> Tensor:
        return self._matrices

    def __call__(self, spectra: Tensor) -> Tensor:
        return torch.bmm(spectra.transpose(0, 1), self._matrices).transpose(0, 1)


class _Packed(BatchedProduct):
    """As a grouped convolution, whose weights oneDNN lays out beforehand. With few columns the time
    goes to reading them, which is then two to three times faster than in `bmm`."""

    def __init__(self, matrices: Tensor, columns: int) -> None:
        self._groups, inputs, _ = matrices.shape
        self._weights = torch.ops.mkldnn._reorder_convolution_weight(
            matrices.mT.reshape(-1, inputs, 1, 1),
            *_POINTWISE,
            self._groups,
            [1, self._groups * inputs, 1, columns],
        )

    @property
    def matrices(self) -> Tensor:
        dense: Tensor = self._weights.to_dense()
        return dense.view(self._groups, -1, self._weights.shape[-3]).mT

    def __call__(self, spectra: Tensor) -> Tensor:
        image = spectra.reshape(1, 1, len(spectra), -1).permute(0, 3, 1, 2)
        result: Tensor = torch.ops.mkldnn._convolution_pointwise(
            image, self._weights, None, *_POINTWISE, self._groups, "none", [], ""
        )
        return result.permute(0, 2, 3, 1).reshape(len(spectra), self._groups, -1)


def fastest_product(matrices: Tensor, columns: int) -> BatchedProduct:
    """For about so many columns. On a CPU it keeps a copy of the matrices."""
    return _Packed(matrices, columns) if _has_onednn(matrices) else BatchedProduct(matrices)


def _has_onednn(tensor: Tensor) -> bool:
    return tensor.device == torch.device("cpu") and has_onednn(tensor.device)
