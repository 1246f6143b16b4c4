"""The microscope tab: a view model over the live session, with its viewers and panes."""
