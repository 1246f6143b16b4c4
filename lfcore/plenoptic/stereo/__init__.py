"""Matching the views of a light field, on which depth, new views and the view order all rest."""
