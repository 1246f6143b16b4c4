"""The forward model of a microscope with its lenslets in the pupil plane."""
