"""Scope and model files: stored, damaged, or of another kind."""

import pytest

from lfcore.io.arrays import ArrayFormat
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from plenoscope import InputError, Scope
from tests.support.microscopes import SMALL
from tests.support.paths import STORED


def test_a_scope_of_the_first_format_opens_whole():
    scope = Scope.load(STORED / "version-1.scope")
    assert scope.optics == SMALL
    assert scope.frame_shape == scope.white.shape == (60, 64)
    assert (scope.dark == 100).all()
    assert scope.summary()["right_px"] == pytest.approx([9.2, 0.3], abs=0.02)


@pytest.mark.parametrize("load", [Scope.load, load_model])
@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:-4] + b"\1\2\3\4",
        lambda b: b"\x80\x04" + b,
    ],
)
def test_damaged_scopes_and_models(tmp_path, scope, load, damage):
    scope.save(tmp_path / "good")
    good = shipped_model() if load is load_model else tmp_path / "good"
    (tmp_path / "bad").write_bytes(damage(good.read_bytes()))
    with pytest.raises(InputError, match=r"bad: .*damaged"):
        load(tmp_path / "bad")


def test_a_file_of_another_kind_or_a_later_version(tmp_path):
    with pytest.raises(InputError, match="is a model file, not a scope"):
        Scope.load(shipped_model())
    ArrayFormat("scope", 4).write(tmp_path / "later", {}, {})
    with pytest.raises(InputError, match="newer Plenoscope"):
        Scope.load(tmp_path / "later")
