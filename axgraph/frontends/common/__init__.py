"""An older path."""
