"""Ops as ONNX and PyTorch see them: with dimensions by position. Both front ends build on this.

| Module     | Job                                                         |
|------------|-------------------------------------------------------------|
| `dims`     | arithmetic on lengths that are left to the feed             |
| `formulas` | from the length of an axis to such an expression            |
| `tensors`  | shapes, broadcasting, reshaping, slicing and joining        |
| `functions`| a few functions of single elements                          |
| `products` | matrix products and Einstein sums                           |
| `windows`  | convolutions and pooling                                    |
| `indexing` | gathering and scattering at positions that a tensor gives   |
"""
