"""What a preview at reduced detail may say of a frame."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from lfcore.acquisition.sources import CapturedFrame
from lfcore.live.reconstructors import PreviewRequest, PreviewSettings, ReconstructorCache
from lfcore.reconstruction.quality.verdict import PreviewVerdict, Verdict
from tests.support.faults import FaultyMicroscope
from tests.support.microscopes import VESICLE
from tests.support.windows import needs_display, pixels


def test_only_full_detail_is_trusted():
    """Binned pixels hide a drift that the whole frame shows."""
    bench, maker = (
        FaultyMicroscope(replace(VESICLE, z_min_um=-4, z_max_um=4, z_step_um=2), side=10),
        ReconstructorCache(),
    )

    def verdicts(frame, **settings):
        capture = CapturedFrame(frame, bench.scope, 0, None, None)
        order = PreviewRequest(capture, PreviewSettings("refocus", **settings), lambda: False)
        return maker.quick(order, 0, steady=False).verdict, maker.full(order).verdict

    sound = bench.sound("tissue")
    preview, full = verdicts(sound)
    assert (preview.state, preview.trusted, full.trusted) == ("Preview: not fully checked", 0, 1)
    preview, full = verdicts(bench.sound("tissue", shift_px=1.5))
    assert full.cause == "calibration" and not preview.trusted
    preview, full = verdicts(0 * sound)
    assert (preview.state, full.state) == ("Preview: too little light", "Too little light")
    assert all(one.trusted for one in verdicts(sound, voxels=2))


@needs_display
@pytest.mark.parametrize(("kind", "green"), [(Verdict, True), (PreviewVerdict, False)])
def test_the_indicator_is_green_only_for_full_detail(qtbot, kind, green):
    from plenoscope.gui.microscope.status import VerdictIndicator

    state, draw = SimpleNamespace(steady=kind(0.2, 1, False), scores=()), []
    hub = SimpleNamespace(preview=state, watch=lambda _, __, call: draw.append(call))
    qtbot.addWidget(indicator := VerdictIndicator(hub))
    draw[0]()
    indicator.show()
    label = pixels(indicator.state)
    red, found, blue = label[len(label) // 2, 4, :3].astype(int)
    assert (found > max(red, blue) + 20) == green
