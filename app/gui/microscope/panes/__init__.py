"""The panes that are docked around the viewers. They know the view model, and not each other."""
