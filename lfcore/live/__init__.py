"""Live work: a source feeds the recorder and, through a one-frame slot, the preview."""
