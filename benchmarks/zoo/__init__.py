"""Models written for PyTorch, which axgraph runs unchanged."""
