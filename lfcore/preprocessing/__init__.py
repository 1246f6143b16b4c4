"""What a camera does to any geometry's frames: dark patterns, bad pixels, gains and clipping."""
