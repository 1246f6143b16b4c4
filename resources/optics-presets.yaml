# Starting points for the guided calibration: common objectives, each with lenslets whose
# f-number suits it. The keys are those of an optics file.
60×/1.2 water, f/25 lenslets:
  {magnification: 60, numerical_aperture: 1.2, medium_index: 1.33, wavelength_nm: 520,
   lenslet_pitch_um: 100, lenslet_focal_length_um: 2500, pixel_size_um: 6.5,
   z_min_um: -12, z_max_um: 12, z_step_um: 1}
40×/0.95 air, f/20 lenslets:
  {magnification: 40, numerical_aperture: 0.95, medium_index: 1, wavelength_nm: 520,
   lenslet_pitch_um: 150, lenslet_focal_length_um: 3000, pixel_size_um: 6.5,
   z_min_um: -15, z_max_um: 15, z_step_um: 1}
40×/0.8 water, f/23 lenslets:
  {magnification: 40, numerical_aperture: 0.8, medium_index: 1.33, wavelength_nm: 520,
   lenslet_pitch_um: 150, lenslet_focal_length_um: 3500, pixel_size_um: 6.5,
   z_min_um: -30, z_max_um: 30, z_step_um: 2}
25×/1.0 water, f/12.5 lenslets:
  {magnification: 25, numerical_aperture: 1.0, medium_index: 1.33, wavelength_nm: 520,
   lenslet_pitch_um: 100, lenslet_focal_length_um: 1250, pixel_size_um: 6.5,
   z_min_um: -30, z_max_um: 30, z_step_um: 2}
20×/0.5 water, f/20 lenslets:
  {magnification: 20, numerical_aperture: 0.5, medium_index: 1.33, wavelength_nm: 520,
   lenslet_pitch_um: 125, lenslet_focal_length_um: 2500, pixel_size_um: 6.5,
   z_min_um: -100, z_max_um: 100, z_step_um: 5}
10×/0.3 water, f/16.7 lenslets:
  {magnification: 10, numerical_aperture: 0.3, medium_index: 1.33, wavelength_nm: 520,
   lenslet_pitch_um: 120, lenslet_focal_length_um: 2000, pixel_size_um: 6.5,
   z_min_um: -300, z_max_um: 300, z_step_um: 20}
