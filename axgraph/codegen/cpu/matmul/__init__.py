"""Kernels with a product: register microtiles over packed panels, then the epilogue."""
