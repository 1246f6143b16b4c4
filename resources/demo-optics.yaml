# The simulated microscope that the window starts with: 40x/0.8 water, 11 pixels per lenslet.
magnification: 40
numerical_aperture: 0.8
medium_index: 1.33
wavelength_nm: 520
lenslet_pitch_um: 143
lenslet_focal_length_um: 3500
pixel_size_um: 13
z_min_um: -18
z_max_um: 18
z_step_um: 1.5
