"""Readers of camera frames, from the paths that a user gives to a series in time and channel.

`listing` turns folders and patterns into files, and `inputs` scans each file once. The reader of
its format (see `formats`) describes it as a `FrameStack`. `linked_files` joins the files that an
index links, and `file_names` places the others. `timeline` makes one table of time points and
channels from both, through which `series` reads the frames.
"""
