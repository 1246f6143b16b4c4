"""The scope, which is a calibrated microscope: making one, storing it and adapting it."""
