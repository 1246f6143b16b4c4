"""Speed, memory and quality, measured. Run them with `python installer/launch.py benchmark`."""
