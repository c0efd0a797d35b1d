"""Plumbing that knows nothing of graphs: arrays, trees, files, locks, pickles. Internal."""
