"""Reading and writing files: frames, volumes, settings and the cache."""
