"""The matrix products that an operator spends its time in.

On a CPU they go to oneDNN. torch's own go to MKL, which takes twice as long on an AMD processor.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lfcore.common.devices import has_onednn

# The padding, stride and dilation of a 1×1 convolution.
_POINTWISE = [0, 0], [1, 1], [1, 1]


class _OneDnn(NamedTuple):
    """The three private oneDNN calls of torch that the products use."""

    linear: Callable[..., Tensor]
    pack_weights: Callable[..., Tensor]
    convolve: Callable[..., Tensor]


def _onednn_for(tensor: Tensor) -> _OneDnn | None:
    """Return torch's private oneDNN calls, or None where they cannot serve this tensor.

    No other code touches them. A torch that lacks one gets the public products, which are slower.
    """
    if tensor.device != torch.device("cpu") or not has_onednn(tensor.device):
        return None
    names = "_linear_pointwise", "_reorder_convolution_weight", "_convolution_pointwise"
    calls: list[Any] = [getattr(torch.ops.mkldnn, name, None) for name in names]
    return _OneDnn(*calls) if all(calls) else None


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right` for two matrices, without gradients."""
    onednn = _onednn_for(left)
    return onednn.linear(left, right.T, None, "none", [], "") if onednn else left @ right


class BatchedProduct:
    """A batched product multiplies spectra by one matrix for each frequency.

    The matrices are (frequencies, inputs, outputs). A call takes (columns, frequencies, inputs),
    and returns (columns, frequencies, outputs).
    """

    def __init__(self, matrices: Tensor) -> None:
        self._matrices = matrices

    @property
    def matrices(self) -> Tensor:
        """The (frequencies, inputs, outputs) matrices."""
        return self._matrices

    def __call__(self, spectra: Tensor) -> Tensor:
        return torch.bmm(spectra.transpose(0, 1), self._matrices).transpose(0, 1)


class _PackedProduct(BatchedProduct):
    """The product as a grouped convolution, whose weights oneDNN lays out beforehand.

    With few columns the time goes to reading the matrices, which is then two to three times faster
    than in `bmm`.
    """

    def __init__(self, matrices: Tensor, columns: int, onednn: _OneDnn) -> None:
        self._groups, inputs, _ = matrices.shape
        self._convolve = onednn.convolve
        self._weights = onednn.pack_weights(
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
        result = self._convolve(
            image, self._weights, None, *_POINTWISE, self._groups, "none", [], ""
        )
        return result.permute(0, 2, 3, 1).reshape(len(spectra), self._groups, -1)


def fastest_product(matrices: Tensor, columns: int) -> BatchedProduct:
    """Return the fastest `BatchedProduct` of these matrices, for spectra of about `columns`.

    On a CPU it keeps a rearranged copy of the matrices.
    """
    onednn = _onednn_for(matrices)
    return _PackedProduct(matrices, columns, onednn) if onednn else BatchedProduct(matrices)
