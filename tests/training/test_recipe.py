"""The training file."""

from pathlib import Path

import pytest

from lfcore.training.recipe import Recipe
from plenoscope.cli import main

pytestmark = pytest.mark.usefixtures("scope_folder")


def test_a_recipe_as_notepad_saves_it_is_the_same_as_a_clean_one():
    Path("sub").mkdir()
    clean = (
        "scope: my.scope\npreset: paper\nspecimens: [beads, cells]\nsteps: 2000\n"
        "learning_rate: 0.001\ninjector: false\n"
    )
    typed = (
        '\ufeffScope: my.scope \r\nPRESET:\t"Paper"\r\nspecimens: Beads, cells\r\nsteps: 2e3\r\n'
        "# a note\r\nlearning_rate: '1e-3'\r\ninjector: No\r\n"
    )
    for name, text in (("clean", clean), ("typed", typed)):
        Path("sub", name).write_bytes(text.encode())
    recipe = Recipe.of("sub/typed", {})
    assert recipe == Recipe.of("sub/clean", {})
    assert (recipe.scope, recipe.steps, recipe.injector) == (Path("sub/my.scope"), 2000, False)
    changed = Recipe.of("sub/typed", {"steps": 5, "pairs": "p"})
    assert (changed.steps, changed.pairs, changed.specimens) == (5, Path("p"), ())


@pytest.mark.parametrize("typed", [r'"D:\new\Users"', r'"D:\\new\\Users"', r"D:\new\Users"])
def test_a_windows_path_may_be_quoted(typed):
    Path("run.yaml").write_text(f"scope: s\nstacks: {typed}")
    assert Recipe.of("run.yaml", {}).stacks == (Path(r"D:\new\Users"),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("minuts: 3", "did you mean minutes"),
        ("minutes: 1,5", "decimals with a point"),
        ("steps: 1.5", "whole number"),
        ("steps: 1\nsteps: 2", "given twice"),
        ("scope:", "scope has no value"),
        ("specimens: [beads, worms]", "no specimen is called 'worms'"),
        ("preset: paper", "needs a scope"),
        ("stacks: a.tif", "stacks needs a scope"),
        ("scope: my.scope\nstacks: a.tif", "a.tif: no such file"),
        ("scope: my.scope\nstacks: a.tif\npairs: b", "either stacks or pairs"),
        ("scope: my.scope\ninjector: false", "setting of the preset paper"),
        ("scope: my.scope\npreset: paper\npruned: maybe", "true or false"),
        ("scope: my.scope\npreset: paper\nsampling_steps: 9", "from 1 to 8"),
        ("scope: my.scope\npreset: paper\nwidth: 12", "multiple of 8"),
        ("scope: my.scope\nvoxels_per_lenslet: 9", "this model takes 6"),
        ("refine: my.scope", "is a scope file, not a model"),
    ],
)
def test_bad_recipes_are_named(capsys, text, cause):
    Path("run.yaml").write_text(text)
    assert main(["train", "run.yaml", "-o", "m"]) == 2
    assert cause in capsys.readouterr().err and not Path("m").exists()
