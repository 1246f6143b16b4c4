"""Light-field cameras: opening and decoding captures, disparity, and refocusing."""
