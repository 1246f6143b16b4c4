"""A card that is full, a processor without oneDNN, and the commands' choice between them."""

import numpy as np
import pytest
import tifffile
import torch
from torch import nn
from torch.profiler import profile

import plenoscope
from lfcore.calibration.scope import LensletScope
from lfcore.common import convolutions, devices
from lfcore.plenoptic.stereo import learned
from lfcore.plenoptic.views import btas
from lfcore.reconstruction.tcd import unet3d
from plenoscope.cli import main
from tests.support.lytro_files import rendered
from tests.support.microscopes import TINY, TINY_PIXELS
from tests.support.training import change_training
from tests.support.walls import wall

GB = 10**9
FULL = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
]


@pytest.fixture
def without_onednn(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


@pytest.fixture
def folder(tmp_path, monkeypatch, beads, scope):
    monkeypatch.chdir(tmp_path)
    change_training(monkeypatch, frames_per_batch=2)
    np.save("views.npy", wall(0.5, (3, 3)).views)
    tifffile.imwrite("frame.tif", beads.frame)
    np.save("truth.npy", np.zeros((64, 64), np.float32))
    scope.save("small.scope")
    LensletScope.rectified(TINY, TINY_PIXELS).save("tiny.scope")
    (tmp_path / "quick.yaml").write_text("scope: tiny.scope\nlenslets: 6\nwidth: 8\nsteps: 1\n")
    return tmp_path


@pytest.mark.parametrize(
    ("free", "held", "own_cap", "most"),
    [(7, 0, 1.0, 6.3), (2, 0, 1.0, 1.8), (2, 3, 1.0, 4.5), (7, 0, 0.5, 4.0)],
)
def test_torch_may_take_only_what_an_8_gb_card_has_free(monkeypatch, free, held, own_cap, most):
    """Past that, NVIDIA's driver for Windows would go on in system memory, and raise nothing."""
    shares = []
    monkeypatch.setattr(devices, "default_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(devices, "_host_memory_share", lambda _: own_cap)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * GB, 8 * GB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: held * GB)
    monkeypatch.setattr(
        torch.cuda, "set_per_process_memory_fraction", lambda share, _: shares.append(share)
    )
    devices.choose_device(None)
    assert shares == [pytest.approx(most / 8)]


@pytest.mark.parametrize(
    ("command", "error"),
    [
        *(("depth views.npy -o a.pfm", error) for error in FULL),
        ("upsample views.npy -o a", FULL[0]),
        ("train quick.yaml -o a", FULL[0]),
    ],
)
def test_a_full_card_is_explained(folder, monkeypatch, capsys, command, error):
    def refuse(*_):
        raise error

    monkeypatch.setattr(nn.Conv2d, "_conv_forward", refuse)
    monkeypatch.setattr(nn.Conv3d, "_conv_forward", refuse)
    monkeypatch.setattr(convolutions, "_unfolds", lambda _: False)
    assert main(command.split()) == 2
    assert "too little free memory" in (said := capsys.readouterr().err) and "--device cpu" in said
    assert not list(folder.glob("a*"))


def refusing(monkeypatch, owner, name, is_too_large):
    """Makes a function run out of memory on large inputs. Gives the list of its refusals."""
    work, refusals = getattr(owner, name), []

    def limited(*arguments):
        if is_too_large(*arguments):
            refusals.append(name)
            raise FULL[0]
        return work(*arguments)

    monkeypatch.setattr(owner, name, limited)
    return refusals


def test_depth_takes_smaller_tiles_on_a_small_card(monkeypatch):
    views = np.tile(rendered()[0][1:4, 1:4], (1, 1, 1, 4, 1))
    whole = plenoscope.depth(views, upsample=False).disparity
    refusals = refusing(monkeypatch, learned, "solve_tile", lambda _, window, __: window[3] > 200)
    tiled = plenoscope.depth(views, upsample=False).disparity
    assert refusals and np.abs(tiled - whole).mean() < 0.01


def test_new_views_take_smaller_tiles_on_a_small_card(monkeypatch):
    views = np.tile(rendered()[0][1:3, 1:3], (1, 1, 1, 4, 1))
    whole = plenoscope.upsample(views).views
    refusals = refusing(monkeypatch, btas, "_ViewAccumulator", lambda part, *_: part.shape[3] > 200)
    tiled = plenoscope.upsample(views).views
    assert refusals and np.abs(tiled.astype(float) - whole).mean() < 0.002 * whole.max()


def test_a_volume_takes_narrower_strips_on_a_small_card(monkeypatch):
    torch.manual_seed(0)
    network, volume = unet3d.UNet3d(1, 1, 2, 1, [4, 4, 4]), torch.rand(1, 4, 640, 8)
    nn.init.normal_(network.head.weight)
    given = [volume], [volume], torch.rand(4, 2)
    monkeypatch.setattr(unet3d, "_MAX_VOXELS_AT_ONCE", volume.numel())
    whole = network(*given)
    refusals = refusing(monkeypatch, network, "_whole", lambda parts, *_: parts[0].shape[2] > 400)
    for _ in range(2):
        torch.testing.assert_close(network(*given), whole)
    assert len(refusals) == 1


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Conv3d", {"kernel_size": 3, "padding": 1}),
        ("Conv2d", {"kernel_size": 3, "padding": 5, "dilation": 5}),
        ("Conv2d", {"kernel_size": 3, "padding": 1, "stride": 2}),
        ("Conv2d", {"kernel_size": 1}),
    ],
)
@pytest.mark.parametrize("values", [1, 4000, 10**9])
def test_strips_give_torchs_own_result_and_gradient(
    without_onednn, monkeypatch, kind, settings, values
):
    monkeypatch.setattr(convolutions, "_UNFOLDED_VALUES", values)
    layer = getattr(convolutions, kind)(3, 2, **settings).double()
    images = torch.rand(2, 3, *(4, 23, 9)[-int(kind[4]) :], dtype=torch.double, requires_grad=True)
    found, expected = (
        (out, *torch.autograd.grad(out.square().sum(), (images, layer.weight)))
        for out in (layer(images), getattr(nn, kind).forward(layer, images))
    )
    torch.testing.assert_close(found, expected)


def test_without_onednn_the_network_makes_no_large_copy(without_onednn):
    network, volume = unet3d.UNet3d(4, 3, 2, 1, [16, 16, 16]), torch.rand(1, 12, 256, 256)
    with torch.no_grad(), profile(profile_memory=True, acc_events=True) as used:
        network([volume] * 4, [volume] * 3, torch.rand(12, 2))
    largest = max(event.self_cpu_memory_usage for event in used.events())
    # A layer's features are 4 times the volume, and unfolded at once they would be 108 times.
    assert 4 * volume.nbytes <= largest < 8 * volume.nbytes


def test_without_onednn_a_frame_gives_the_same_volume(scope, beads, monkeypatch):
    usual = plenoscope.reconstruct(beads.frame, scope, device="cpu").data
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    found = plenoscope.reconstruct(beads.frame, scope, device="cpu").data
    assert np.linalg.norm(found - usual) < 0.02 * np.linalg.norm(usual)


@pytest.mark.parametrize(
    "command",
    [
        "reconstruct frame.tif --scope small.scope -o a.tif",
        "train quick.yaml -o a",
        "finetune --scope small.scope",
        "evaluate --scope small.scope",
        "evaluate --upsample --light-fields views.npy",
        "evaluate --light-fields views.npy --truth truth.npy",
        "decode views.npy -o a",
        "upsample views.npy -o a",
        "depth views.npy -o a.pfm",
    ],
)
def test_a_command_takes_its_device(folder, capsys, command):
    assert main([*command.split(), "--device", "cuda:99"]) == 2
    assert "the device cuda:99 cannot be used" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command", ["depth views.npy -o a.pfm", "reconstruct frame.tif --scope small.scope -o a.tif"]
)
def test_the_processor_can_be_chosen_over_a_card(folder, monkeypatch, command):
    monkeypatch.setattr(devices, "default_device", lambda: pytest.fail("the card was asked for"))
    assert main([*command.split(), "--device", "cpu"]) == 0


@pytest.mark.parametrize("preset", ["live", "paper"])
def test_a_model_trains_without_onednn(folder, without_onednn, preset):
    assert plenoscope.train("a", "quick.yaml", preset=preset, device="cpu").steps == 1
