"""Angular super-resolution: making new views between those of a light field."""
