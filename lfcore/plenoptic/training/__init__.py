"""Training the disparity network and the view models, and the rendered scenes they learn from."""
