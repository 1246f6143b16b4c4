"""Three-step conditional diffusion (TCD): its sampler, its presets and their networks."""
