"""Telling a camera's files from a microscope's by their names."""

from pathlib import Path

from lfcore.plenoptic.io.file_names import looks_like_light_field
from lfcore.plenoptic.opening import list_captures
from tests.support import lytro_files as made


def test_which_names_look_like_light_fields(tmp_path):
    names = (
        "a.LFR",
        "a.lfp",
        "a.raw",
        "a.npy",
        "lf.h5",
        "IMG_eslf.png",
        "input_Cam003.png",
        "data.C.0",
    )
    assert all(looks_like_light_field(Path(name)) for name in names)
    assert not any(
        looks_like_light_field(Path(name))
        for name in ("a.tif", "a.png", "worm.h5", "a.scope", "a.lfc")
    )
    views = made.rendered()[0][:2, :2]
    assert looks_like_light_field(
        made.write_views(tmp_path / "a", views, lambda r, c, n: f"{r}_{c}.png")
    )
    assert not looks_like_light_field(
        made.write_views(tmp_path / "b", views, lambda r, c, n: f"frame{n}.png")
    )


def test_the_thumbnails_of_captures_are_not_taken_for_views(tmp_path):
    captures = [tmp_path / f"IMG_000{number}_eslf.png" for number in range(1, 5)]
    for capture in captures:
        capture.touch()
        capture.with_name(capture.name.replace("eslf", "thumb")).touch()
    assert list_captures(tmp_path) == captures
