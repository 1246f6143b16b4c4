"""How near the operator and the networks come to what this machine can do."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from lfcore.common.devices import network_dtype, reduced_precision
from lfcore.operators.lenslet.cells import lenslets_first
from lfcore.operators.products import matmul
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from plenoscope import Reconstructor
from tests.benchmarks.setups import PAPERS, SENSOR, seconds


def limits(device, finish):
    """Operations a second in single and in the networks' precision, and bytes read a second."""
    side = 8192 if device.type == "cuda" else 2048
    single = torch.rand(side, side, device=device)
    half, long = single.to(network_dtype(device)), torch.ones(2**27, device=device)
    works = lambda: matmul(single, single), lambda: half @ half, long.sum
    amounts = 2 * side**3, 2 * side**3, long.nbytes
    return [n / seconds(lambda w=work: finish(w())) for n, work in zip(amounts, works, strict=True)]


@torch.no_grad()
def on_device(device, finish=lambda _: None):
    """`finish` waits for the device."""
    single, half, bandwidth = limits(device, finish)
    yield "matrix products in float32, GFLOP/s", single / 1e9, None
    yield f"in the networks' {network_dtype(device)}, GFLOP/s", half / 1e9, None
    yield "reading memory, GB/s", bandwidth / 1e9, None
    unet = load_model(shipped_model()).steps[0].unet.to(device)
    for setup in (PAPERS, SENSOR):
        operator = Reconstructor(setup.scope, setup.shape, device=device).operator
        volume = operator.from_zyx(inside := _volume(operator))
        volumes, frames, forth, _ = operator._parts
        spectra = volumes.analyse(lenslets_first(volume))
        size = spectra[0].numel() * frames._basis.signs.shape[1]
        least = max(4 * size / bandwidth, 2 * len(spectra) * size / single)
        for name, work, data in (("product", forth, spectra), ("whole", operator.forward, volume)):
            took = seconds(lambda w=work, d=data: finish(w(d)))
            label = f"{setup}: A, {name}" if name == "product" else "    A with its transforms"
            yield f"{label}, ms", 1000 * took, None
            yield "        the product's bound by memory or arithmetic, %", 100 * least / took, None

        inside, planes = inside.to(network_dtype(device)), inside.new_zeros(inside.shape[1], 11)

        def network(inside=inside, planes=planes):
            with reduced_precision(device):
                finish(unet([inside] * 4, [inside] * 3, planes))

        with FlopCounterMode(display=False) as counter:
            network()
        took = seconds(network, 3)
        yield "    a step's network, ms", 1000 * took, None
        share = counter.get_total_flops() / took / half
        yield "        of the rate of matrix products, %", 100 * share, None


def _volume(operator):
    return torch.rand(1, *operator.sampling.volume_shape, device=operator.device)


def run(folder):
    yield from on_device(torch.device("cpu"))
