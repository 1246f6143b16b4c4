"""Which model each microscope uses."""

from pathlib import Path

from .hub import Hub


class Models:
    """A choice is remembered for its microscope, but that of a file only once the file has made a
    volume. Such a file also serves a next microscope that has no choice of its own."""

    def __init__(self, hub: Hub) -> None:
        self._hub, self._keeper = hub, hub.session.keeper
        self._untried: Path | None = None
        hub.watch(None, lambda: hub.kept.scope, self._follow_the_microscope)
        hub.watch(None, lambda: hub.preview.shown, self._remember_if_it_works)

    @property
    def current(self) -> Path | None:
        return self._hub.session.preview.settings.model

    def use(self, model: Path | None) -> None:
        self._hub.change_preview(model=model)
        self._untried = model if self._is_the_users(model) else None
        if self._untried is None:
            self.keep()

    def keep(self) -> None:
        """This also ends the offer of a new one."""
        if (scope := self._hub.feed.scope) is not None:
            self._keeper.choose(scope, None if self._untried else self.current)

    def _is_the_users(self, model: Path | None) -> bool:
        return model is not None and not model.is_relative_to(self._keeper.history.folder)

    def _remember_if_it_works(self) -> None:
        shown, model = self._hub.preview.shown, self._untried
        if shown and model and shown.volume.info.provenance.get("model") == model.name:
            self._untried = None
            self.keep()

    def _follow_the_microscope(self) -> None:
        kept = self._hub.kept
        stays = self._untried or (kept.chosen is None and self._is_the_users(self.current))
        if kept.scope is not None and not stays and kept.chosen != self.current:
            self._hub.change_preview(model=kept.chosen)
            name = kept.chosen.stem if kept.chosen else "the shipped one"
            self._hub.notice.emit(f"The model for {kept.scope.name} is {name}.")
