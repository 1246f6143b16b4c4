"""The Lytro tab, which shows a light-field camera's capture, its depth and its new views."""
