"""Sources of frames (a camera, files or the simulation), and the recorder that saves them."""
