"""The microscope tab. Its panes know the hub, and never one another."""
