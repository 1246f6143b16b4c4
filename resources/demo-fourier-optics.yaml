# The simulated Fourier microscope: seven lenslets share the pupil of a 0.8 NA water objective.
geometry: fourier
magnification: 12
numerical_aperture: 0.8
medium_index: 1.33
wavelength_nm: 520
lenslet_pitch_um: 728
lenslet_focal_length_um: 17000
field_diameter_um: 56
pixel_size_um: 6.5
z_min_um: -12
z_max_um: 12
z_step_um: 1.5
dark_level: 100
