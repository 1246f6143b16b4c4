"""The Batch tab: a list of jobs, each of which runs as a `reconstruct` command."""
