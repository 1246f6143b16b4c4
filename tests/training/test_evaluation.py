"""`evaluate`, from Python and as a command."""

import json
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from lfcore.calibration.scope import LensletScope
from lfcore.common.choices import SPECIMENS
from plenoscope import InputError, evaluate
from plenoscope.cli import main
from tests.support.microscopes import TINY, TINY_PIXELS


def test_the_shipped_model_beats_the_best_deconvolution_on_every_kind(scope, tmp_path):
    result = evaluate(scope=scope, seed=9, figure=tmp_path / "figure.png")
    assert list(result.scores) == list(SPECIMENS)
    for kind, scores in result.scores.items():
        empty, eight, best, model = (method["psnr"] for method in scores.values())
        assert empty < eight <= best < model, kind
    for metric in ("ssim", "epi"):
        assert result.mean["model"][metric] > result.mean["best_rld"][metric]
    # Left to right: the truth, 8 iterations, and two volumes that come closer.
    picture = np.asarray(Image.open(tmp_path / "figure.png"), float)
    truth, *others = (picture[80:272, 6 + 198 * i :][:, :192] for i in range(4))
    errors = [np.square(other - truth).mean() for other in others]
    assert truth.std() > 10 and errors[0] > 2 * max(errors[1:]) > 0


def test_the_command_scores_kinds_and_stacks(tmp_path, monkeypatch, capsys, volumes):
    monkeypatch.chdir(tmp_path)
    LensletScope.rectified(TINY, TINY_PIXELS).save("my.scope")
    tifffile.imwrite("stack.tif", volumes[1].astype(np.float32))
    command = ["evaluate", "--scope", "my.scope", "--photons", "300", "--specimens", "beads"]
    assert main([*command, "--stacks", "stack.tif", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert list(scores) == ["beads", "stack.tif"]
    assert main(command) == 0
    _, names, row, _ = (line.split() for line in capsys.readouterr().out.splitlines())
    assert names == ["PSNR", "SSIM", "EPI"] * 4 and row[0] == "beads"
    expected = [value for method in scores["beads"].values() for value in method.values()]
    assert list(map(float, row[1:])) == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"figure": "figure.jpg"}, "must end in .png"),
        ({"specimens": "worms"}, "no specimen"),
        ({"stacks": ["absent"]}, "absent: no such file"),
        ({"flaws": 2}, "flaws is 2"),
        ({"lpips": True}, "pip install"),
    ],
)
def test_bad_options_are_named(monkeypatch, options, cause):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=cause):
        evaluate(**options)
