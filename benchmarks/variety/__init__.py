"""Models of other kinds, written plainly from the manual."""
