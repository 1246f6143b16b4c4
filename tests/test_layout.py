"""The tests mirror the source, and share their helpers through tests/support alone."""

import re

from tests.support.paths import ROOT

TESTS = ROOT / "tests"


def test_no_test_imports_another():
    imports_a_test = re.compile(r"\b(from|import) tests[\w.]*(\.| import )test_")
    files = TESTS.rglob("*.py")
    assert not [path for path in files if imports_a_test.search(path.read_text(encoding="utf-8"))]


def test_each_folder_of_tests_mirrors_one_of_the_source():
    for folder in {path.parent.relative_to(TESTS) for path in TESTS.rglob("test_*.py")}:
        assert (ROOT / folder).is_dir() or (ROOT / "lfcore" / folder).is_dir(), folder
