"""Fourier transforms of any length, many at once across the lanes of a vector.

`rows` moves some rows of the operands into scratch memory, and back. There `lengths` transforms
them by the `butterflies`, with the roots of unity that `tables` has made. `schedule` launches all.
"""
