"""Running a job as another release of Plenoscope would."""

from dataclasses import replace

from lfcore.batch.engine import LocalEngine


def pretend_release(monkeypatch, version):
    """Make this code sign the volumes of its jobs with another version number."""
    build = LocalEngine.__init__

    def build_and_sign(engine, *arguments):
        build(engine, *arguments)
        provenance = {**engine.info.provenance, "plenoscope": version}
        engine.info = replace(engine.info, provenance=provenance)

    monkeypatch.setattr(LocalEngine, "__init__", build_and_sign)
