"""The methods that turn a measurement into a volume, and the pipeline that runs them."""
