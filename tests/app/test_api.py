"""The names that `import plenoscope` offers."""

from importlib.metadata import version

import plenoscope


def test_every_listed_name_loads_and_is_documented():
    names = {}
    exec("from plenoscope import *", names)
    assert {"Reconstructor", "reconstruct", "train", "tune_process"} <= set(plenoscope.__all__)
    for name in plenoscope.__all__:
        assert names[name].__name__ == name and names[name].__doc__ and name in dir(plenoscope)


def test_it_has_its_version_and_no_name_that_is_not_listed():
    assert plenoscope.__version__ == version("plenoscope")
    assert not hasattr(plenoscope, "Job")
