"""Where batches of frames become volumes: in this process, or on a cluster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

from lfcore.calibration.scope import Scope
from lfcore.io.images import Frame
from lfcore.io.volumes.volume import Floats, VolumeInfo


class ChannelVolumes(NamedTuple):
    """The volumes of some frames, and what is known of each."""

    volumes: list[Floats]
    records: list[dict[str, Any]]


class Engine(Protocol):
    info: VolumeInfo
    batch_size: int

    @property
    def depth(self) -> int:
        """How many batches must be under way to keep it busy."""

    def submit(
        self, channel: int, frames: list[Frame], first: bool
    ) -> Callable[[], ChannelVolumes]:
        """Gives a function that waits for the outcome. Only a job's `first` batch is refused for
        lenslets that lie elsewhere. Later frames are flagged, so that a job can get past them."""


class LocalEngine:
    depth = 1

    def __init__(
        self, scopes: Sequence[Scope], frame_shape: tuple[int, int], settings: Mapping[str, Any]
    ) -> None:
        from lfcore.reconstruction.pipeline import Reconstructor

        self._channels = [Reconstructor(scope, frame_shape, **settings) for scope in scopes]
        self.info = self._channels[0].info
        self.batch_size = min(channel.batch_size for channel in self._channels)

    def submit(
        self, channel: int, frames: list[Frame], first: bool
    ) -> Callable[[], ChannelVolumes]:
        return lambda: self.process(channel, frames, first)

    def process(self, channel: int, frames: list[Frame], first: bool) -> ChannelVolumes:
        """The outcome depends on the arguments alone, so any process can do any batch."""
        self._channels[channel].refuse_wrong_grid = first
        results = self._channels[channel].process(frames)
        records = [
            {
                "masked_share": round(result.masked_share, 6),
                "padding_share": round(result.padding_share, 6),
                "icd": result.verdict and asdict(result.verdict),
                "peak": float(result.volume.max()),
            }
            for result in results
        ]
        return ChannelVolumes([result.volume for result in results], records)
