"""The files of light-field cameras: Lytro containers, folders of views, arrays and maps."""
