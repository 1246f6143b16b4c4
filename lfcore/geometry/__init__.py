"""The kinds of light-field microscope: what each does to a frame, and how it is modelled."""
