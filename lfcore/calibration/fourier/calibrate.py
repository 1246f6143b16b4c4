"""Making a Fourier microscope's scope from a bead stack, a white frame or an ordinary frame."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from lfcore.common.errors import InputError
from lfcore.io.images import size_text
from lfcore.lenslets.fit import PITCH_TOLERANCE, despike
from lfcore.optics.parameters import MAX_VIEWS, FourierOptics
from lfcore.optics.views import Rows, Views

from ..scope import FourierScope
from ..sensor import MOST_SATURATED_IN_WHITE, Mask, saturated_share, sum_blocks
from .arrangement import distances, lenslets_behind, neighbour_distance, pictures_at
from .cut_views import lenslet_places, measure_parallax, page_shifts
from .epipolar import ViewPairs
from .field_stops import LEAST_FIELD_PX, FieldStops, Image, find_stops
from .repeats import find_repeats
from .sample_depth import centres_in_focus

if TYPE_CHECKING:
    from .bead_stack import BeadStack

# A frame that is more than so many pitches across has a mistyped pitch, or is no Fourier frame.
_MOST_PITCHES = 40
# An outline in a specimen's frame is the stop's only if it is this many pitches wide.
_LEAST_STOP = 0.6
# Between these two multiples of its size, there is at most this share of the light within it.
_BEYOND_STOP, _MOST_STRAY = (1.05, 1.25), 0.01
# The user is warned if the views that repeat hold less than this share of the frame's light.
_USUALLY_COVERED = 0.9
# The field of a view lies within this many pitches of where the other views put it.
_SAME_VIEW = 0.15
# The camera's offset is read from blocks of this many pixels a side. This share of the frame must
# be as dark as its darkest part, within so many times the blocks' noise.
_DARK_BLOCK_PX, _LEAST_DARK_SHARE, _DARK_NOISES = 4, 0.03, 3
# Where a white frame's fields were not found, its pixels under this share of their light are unlit.
_UNLIT_SHARE = 0.5
# In the middle of a white frame's view, nine tenths of the light lie in a range of at most this
# share of its median.
_MOST_UNEVEN = 0.6


@dataclass(frozen=True, eq=False)
class CalibrationFrame:
    """A (height, width) frame in `counts`, which is either `white` or of a specimen."""

    counts: Image
    white: bool


def fourier_scope(
    optics: FourierOptics,
    frame: CalibrationFrame | None,
    dark: Image | None,
    stack: "BeadStack | None",
) -> tuple[FourierScope, list[str]]:
    """Return the scope for a frame, a measured stack or both, and notes for the user.

    The stack gives the PSF, and the frame the views' field. Without a stack, the frame gives their
    centres too, and the PSF is computed.
    """
    calibration = _Calibration(optics, frame, dark, stack)
    return calibration.scope(), calibration.notes


class _Calibration:
    """One calibration, which gathers `notes` on what it had to assume."""

    def __init__(
        self,
        optics: FourierOptics,
        frame: CalibrationFrame | None,
        dark: Image | None,
        stack: "BeadStack | None",
    ) -> None:
        self.optics, self.frame, self.dark, self.stack = optics, frame, dark, stack
        self.notes = list(stack.notes) if stack else []
        self.pitch_px = optics.pitch_px
        if stack:
            self.pitch_px, self.shape = neighbour_distance(stack.centres_px), stack.frame_shape
        if frame:
            if not np.isfinite(frame.counts).all():
                raise InputError("holds NaN or infinite values; use the camera's own frame")
            self.light = frame.counts if dark is None else frame.counts - dark
            self.image = despike(self.light)
            if stack and frame.counts.shape != self.shape:
                raise InputError(
                    f"has {size_text(frame.counts.shape)}, and the bead stack's pages have "
                    f"{size_text(self.shape)}"
                )
            self.shape = frame.counts.shape
        # These are the fields that the frame shows, if it shows any.
        self.stops: FieldStops | None = None

    def scope(self) -> FourierScope:
        """Find the views, and return their scope."""
        self._check_field_width()
        views = self._cut_views() if self.optics.cut_views else self._whole_views()
        white, psf = None, None
        if self.frame and self.dark is None and self.optics.dark_level is None:
            self._find_dark_level(self.frame)
        if self.frame and self.frame.white:
            level = self.optics.dark_level if self.dark is None else 0
            white = self.light - np.float32(level or 0)
            views = replace(views, brightness=self._brightness(self.frame, white, views))
        if self.stack:
            offsets_px = self.stack.centres_px - views.centres_px
            offsets_px -= np.rint(np.median(offsets_px, 0))
            corners_um = self.stack.psf.corners_um + offsets_px * self.optics.sample_pixel_um
            psf = replace(self.stack.psf, corners_um=corners_um)
        return FourierScope(
            self.optics, views, frame_shape=self.shape, dark=self.dark, white=white, psf=psf
        )

    def _whole_views(self) -> Views:
        """Return the views of frames that hold them all."""
        optics = self.optics
        centres_px = self._centres_with_stack(self.stack) if self.stack else self._centres()
        if optics.field_diameter_um:
            stop, field_um = "round", (optics.field_diameter_um, optics.field_diameter_um)
            self._note_other_field(optics.field_diameter_um)
        elif self.stops:
            width_um, height_um = (self.stops.size_px * optics.sample_pixel_um).tolist()
            stop, field_um = self.stops.shape, (height_um, width_um)
        else:
            side_um = neighbour_distance(centres_px) * optics.sample_pixel_um
            stop, field_um = "none", (side_um, side_um)
            self.notes.append(
                "No field stop was seen, so the field is as wide as the views are apart. If the "
                "microscope has one, give a white frame or field_diameter_um."
            )
        if self.stack:
            return Views(centres_px, field_um, stop)
        return Views(centres_px, field_um, stop, lenslets_behind(centres_px, optics.pixel_size_um))

    def _centres(self) -> Rows:
        """Return the views' (V, 2) centres on the frame in reading order, if they fit the pitch."""
        assert self.frame is not None
        keys = "check lenslet_pitch_um and pixel_size_um"
        if not 1 < (across := max(self.shape) / self.pitch_px) < _MOST_PITCHES:
            raise InputError(
                f"is {across:.2g} views across at the {self.pitch_px:.0f} px that the optics "
                f"imply; {keys}"
            )
        if self.frame.white:
            self.stops = self._white_stops()
        centres_px = self.stops.centres_px if self.stops else self._sample_centres()
        if len(centres_px) > MAX_VIEWS:
            raise InputError(f"shows more than {MAX_VIEWS} views, which is the limit")
        apart_px = neighbour_distance(centres_px)
        if not self._fits_pitch(centres_px):
            raise InputError(
                f"its views {'are' if self.stops else 'seem'} {apart_px:.1f} px apart, but the "
                f"optics imply {self.pitch_px:.1f} px; {keys}"
            )
        by_y = centres_px[centres_px[:, 1].argsort()]
        rows = np.cumsum(np.diff(by_y[:, 1], prepend=0) > apart_px / 3)
        return np.asarray(by_y[np.lexsort((by_y[:, 0], rows))])

    def _fits_pitch(self, centres_px: Rows) -> bool:
        return (
            1 / PITCH_TOLERANCE < neighbour_distance(centres_px) / self.pitch_px < PITCH_TOLERANCE
        )

    def _white_stops(self) -> FieldStops:
        """Return a white frame's fields, and refuse outlines that may be a specimen's."""
        stops = find_stops(self.image, self.pitch_px)
        if stops is None or not (_is_convincing(stops) or self._fits_pitch(stops.centres_px)):
            raise InputError(
                f"shows no two whole fields with a rim, about {self.pitch_px:.0f} px apart. A "
                "white frame is of an evenly bright field, and must not be saturated if the fields "
                "overlap. Give a frame of a specimen as the sample, and check lenslet_pitch_um and "
                "pixel_size_um"
            )
        self._note_partial(stops.partial)
        return stops

    def _sample_centres(self) -> Rows:
        """Return the centres of the stop's images if all of them show, and else of the repeats."""
        repeats = find_repeats(self.image, self.pitch_px)
        stops = self._sample_stops(repeats.centres_px if repeats else None)
        if stops and (not repeats or len(stops.centres_px) >= len(repeats.centres_px)):
            self.stops = stops
            self._note_partial(stops.partial)
            self.notes.append("The frame shows the field stop, so z = 0 is the stop's own plane.")
            return stops.centres_px
        if repeats is None:
            raise InputError(
                f"shows no specimen that repeats about every {self.pitch_px:.0f} px. Give a white "
                "frame, or a frame with more detail near the focus, and check lenslet_pitch_um and "
                "pixel_size_um"
            )
        self._note_partial(repeats.partial)
        if repeats.covered < _USUALLY_COVERED:
            self.notes.append(
                f"The views hold only {repeats.covered:.0%} of the frame's light, so some may have "
                "been missed. Check their number."
            )
        centres_px, whole_px = repeats.centres_px, np.rint(repeats.centres_px)
        pictures = pictures_at(self.image, whole_px, int(neighbour_distance(whole_px) / 2))
        centres_px = whole_px + ViewPairs(pictures, centres_px - whole_px).offsets_px(centres_px)
        if not self._fits_pitch(centres_px):
            return centres_px  # The caller refuses them.
        centres_px, depth_note = centres_in_focus(centres_px, self.optics)
        middle = "is taken to be on the specimen's light"
        if repeats.centred:
            middle = "is set so that the views are centred on the frame"
        if stops:
            nearest = centres_px[distances(stops.centres_px, centres_px).argmin(1)]
            self.stops, middle = stops, "is that of the field stop"
            centres_px = centres_px + np.median(stops.centres_px - nearest, 0)
        self.notes += [
            f"The views were found from the specimen's repeats, and the field's centre {middle}.",
            depth_note,
        ]
        return centres_px

    def _convincing_stops(self, centres_px: Rows | None, pitch_px: float) -> FieldStops | None:
        """Return the fields whose outlines cannot be a specimen's, or None.

        `centres_px` are the views' rough places, where the frame has a specimen.
        """
        image = self.image
        if centres_px is not None:
            # The specimen's own edges are far stronger than the stop's, so they are cut off.
            smooth = ndimage.uniform_filter(image, 3)
            image = smooth.clip(max=np.median(pictures_at(smooth, centres_px, int(pitch_px / 3))))
        try:
            stops = find_stops(image, pitch_px, (_LEAST_STOP, 1 / _LEAST_STOP))
        except InputError:
            return None
        return stops if stops and _is_convincing(stops) else None

    def _sample_stops(self, centres_px: Rows | None) -> FieldStops | None:
        """Return the fields that the haze around a specimen shows, or None."""
        if (stops := self._convincing_stops(centres_px, self.pitch_px)) is None:
            return None
        inside, near = (stops.covered(self.shape, scale) for scale in _BEYOND_STOP)
        if (beyond := self.image[near & ~inside]).size == 0:
            return None
        stray, held = ((part - np.median(beyond)).sum() for part in (beyond, self.image[inside]))
        return stops if stray < _MOST_STRAY * held else None

    def _centres_with_stack(self, stack: "BeadStack") -> Rows:
        """Return the centre of each of the stack's views: its field's, if the frame shows that."""
        beads_px = stack.centres_px
        if self.frame is None:
            return beads_px
        stops = self._white_stops() if self.frame.white else self._sample_stops(beads_px)
        if stops is None:
            return beads_px
        # Of the moves that take a bead to a field, the true one takes the most beads to one.
        fields_px, near_px = stops.centres_px, _SAME_VIEW * self.pitch_px
        moves = fields_px[distances(beads_px, fields_px).argmin(1)] - beads_px
        agree = distances(moves, moves) < near_px
        shown = agree[agree.sum(1).argmax()]
        if shown.sum() < max(2, min(len(beads_px), len(fields_px)) * 0.75):
            if not self.frame.white:
                return beads_px
            raise InputError(
                "its fields do not lie as the bead stack's views do; take both with the same "
                "lenslets and the same sensor region"
            )
        self.stops, move = stops, np.median(moves[shown], 0)
        moves[~shown] = move
        if (off_px := np.hypot(*move)) >= 1:
            self.notes.append(
                f"The bead was {off_px:.0f} px off the field's centre, so the views' centres are "
                "those of the field stop."
            )
        return np.asarray(beads_px + moves)

    def _cut_views(self) -> Views:
        """Return the views of frames whose pages are each one view."""
        optics, count = self.optics, self.optics.cut_views or 1
        height, width = self.shape[0] // count, self.shape[1]
        centres_px = np.array([(width, (2 * i + 1) * height) for i in range(count)]) / 2 - 0.5
        pixel_um, typed_um = optics.sample_pixel_um, optics.field_diameter_um
        views = Views(centres_px, (height * pixel_um, width * pixel_um), "square")
        if stops := self._page_stops(centres_px):
            # A field must not reach onto the next page.
            room_px = (np.array([width, height]) - 2 * abs(stops.centres_px - centres_px)).min()
            self.stops, seen_um = stops, float(min(stops.size_px[0], room_px)) * pixel_um
            views = Views(stops.centres_px, (min(seen_um, typed_um or seen_um),) * 2, "round")
        elif typed_um and typed_um <= min(views.field_um):
            views = Views(centres_px, (typed_um, typed_um), "round")
        if self.stack:
            return views
        assert self.frame is not None
        parallax = None
        if not self.frame.white:
            parallax = measure_parallax(self.image.reshape(count, height, width))
            if parallax is None:
                raise InputError(
                    f"its {count} pages show no detail in common, so they are no views of one "
                    "specimen; check cut_views"
                )
        places, notes = lenslet_places(optics.lenslet_angles_deg, parallax)
        self.notes += notes
        if self.stops:
            self.notes.append("The pages show the field stop, so z = 0 is the stop's own plane.")
        elif parallax:
            shifts_px, note = page_shifts(parallax, places)
            views = replace(views, shifts_um=shifts_px * pixel_um)
            self.notes.append(note)
        return replace(views, lenslets_um=places * (optics.lenslet_pitch_um or 0))

    def _page_stops(self, middles_px: Rows) -> FieldStops | None:
        """Return the round stop's image on each page of cut views, if the frame shows them all."""
        if self.frame is None:
            return None
        side_px = min(self.shape[0] // len(middles_px), self.shape[1])
        stops = self._convincing_stops(None if self.frame.white else middles_px, side_px)
        if stops is None or stops.shape != "round" or len(stops.centres_px) != len(middles_px):
            return None
        centres_px = stops.centres_px[stops.centres_px[:, 1].argsort()]
        on_their_pages = abs(centres_px - middles_px).max() < _SAME_VIEW * side_px
        return replace(stops, centres_px=centres_px) if on_their_pages else None

    def _find_dark_level(self, frame: CalibrationFrame) -> None:
        """Put the camera's offset in the optics, if the frame has a part without light."""
        level, where = None, "outside the fields"
        if self.stops:
            level = _floor_level(frame.counts, ~self.stops.covered(self.shape, 1.05))
        elif frame.white:
            unlit = self.image < _UNLIT_SHARE * np.percentile(self.image, 75)
            level = _floor_level(frame.counts, unlit)
        else:
            level, where = _floor_level(frame.counts, None), "of the specimen's background"
        if level is None:
            self.notes.append(
                "The frame does not show the camera's offset. Give a dark frame or dark_level."
            )
            return
        self.optics = replace(self.optics, dark_level=level)
        self.notes.append(f"dark_level is set to {level:g}, which is the level {where}.")

    def _brightness(self, frame: CalibrationFrame, white: Image, views: Views) -> Rows | None:
        """Return each view's light on a white frame, or None if that is not to be used."""
        if (
            share := saturated_share(frame.counts, self.optics.saturation_level)
        ) > MOST_SATURATED_IN_WHITE:
            self.notes.append(
                f"{share:.0%} of the white frame is saturated, which hides the views' brightness "
                "and the vignetting; expose it for less time."
            )
            return None
        # Only the middle of each field is free of its neighbours' light.
        half_px = min(views.field_um) / self.optics.sample_pixel_um / 2
        clear_px = min(half_px, neighbour_distance(views.centres_px) - half_px)
        middles = pictures_at(white, views.centres_px, max(int(clear_px / 2), 1))
        light = np.median(middles, (1, 2))
        if light.min() <= 0:
            raise InputError("has a view without light; check dark_level and the dark frame")
        smooth = ndimage.uniform_filter(middles, (0, 3, 3)) / light[:, None, None]
        if np.median(np.diff(np.percentile(smooth, (5, 95), (1, 2)), axis=0)) > _MOST_UNEVEN:
            raise InputError(
                "is not evenly bright within the views, so it is no white frame; give a frame of a "
                "specimen as the sample"
            )
        return None if self.stack else np.asarray(light / light.max())

    def _check_field_width(self) -> None:
        if (typed_um := self.optics.field_diameter_um) is None:
            return
        if not LEAST_FIELD_PX <= (px := typed_um / self.optics.sample_pixel_um) <= max(self.shape):
            raise InputError(
                f"field_diameter_um is {typed_um:g}, which is {px:.0f} pixels, and must be from "
                f"{LEAST_FIELD_PX} pixels to the frame's width; it is in µm in the sample"
            )

    def _note_other_field(self, typed_um: float) -> None:
        seen_um = self.stops and self.stops.size_px.max() * self.optics.sample_pixel_um
        if seen_um and abs(seen_um / typed_um - 1) > 0.05:
            self.notes.append(
                f"field_diameter_um is used as typed, but the frame shows {seen_um:.4g} µm."
            )

    def _note_partial(self, count: int) -> None:
        if count:
            self.notes.append(f"Views that are cut off or dim are left out: {count} of them.")


def _is_convincing(stops: FieldStops) -> bool:
    """Return whether outlines are too exact and too wide to be those of a specimen."""
    wide = stops.size_px.min() > _LEAST_STOP * neighbour_distance(stops.centres_px)
    return stops.is_exact and bool(wide)


def _floor_level(counts: Image, where: Mask | None) -> float | None:
    """Return the level of a frame's darkest part, or None if that is too small to be a floor.

    Only the pixels `where` there should be no light count, or else all of them.
    """
    side = _DARK_BLOCK_PX
    means = sum_blocks(counts, side) / side**2
    # Steps between neighbouring pixels are noise, even on a slope.
    steps = np.diff(counts, axis=1, append=counts[:, -2:-1])
    noises = np.sqrt(sum_blocks(steps**2, side) / 2) / side**2
    least = _LEAST_DARK_SHARE * means.size
    if where is not None:
        outside = sum_blocks(where, side) == side**2
        means, noises, least = means[outside], noises[outside], least / 3
    if means.size <= max(least, 1):
        return None
    level = np.percentile(means, 5)
    for _ in range(5):
        reach = _DARK_NOISES * np.median(noises[means <= level])
        floor = means[abs(means - level) <= reach + 1e-6 * abs(level)]
        if floor.size < least:
            return None
        level = np.median(floor)
    return max(round(float(level), 1), 0)
