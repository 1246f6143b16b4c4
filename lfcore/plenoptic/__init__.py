"""Light-field cameras: reading and decoding captures, new views, disparity and refocusing."""
