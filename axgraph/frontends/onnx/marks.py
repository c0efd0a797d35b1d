"""Metadata that the import leaves on ops, for the export to find."""

BOTH_BRANCHES = "onnx_both_branches"
"""On a `cond` from an `If`, which is saved again as a choice between both results."""
