"""The indicator of the verdict."""

from types import SimpleNamespace

import pytest

from lfcore.reconstruction.quality.verdict import PreviewVerdict, Verdict
from tests.support.windows import needs_display, pixels


@needs_display
@pytest.mark.parametrize(("kind", "green"), [(Verdict, True), (PreviewVerdict, False)])
def test_the_indicator_is_green_only_for_full_detail(qtbot, kind, green):
    from plenoscope.gui.microscope.status import VerdictIndicator

    state, draw = SimpleNamespace(steady=kind(0.2, 1, False), scores=()), []
    view_model = SimpleNamespace(preview=state, watch=lambda _, __, call: draw.append(call))
    qtbot.addWidget(indicator := VerdictIndicator(view_model))
    draw[0]()
    indicator.show()
    label = pixels(indicator.state)
    red, found, blue = label[len(label) // 2, 4, :3].astype(int)
    assert (found > max(red, blue) + 20) == green
