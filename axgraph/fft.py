"""Fourier transforms, scaled as NumPy's. They take complex ops, or pairs `(real, imaginary)`."""

from axgraph.ops.fourier import fft, fftfreq, fftshift, ifft, irfft, rfft

__all__ = ["fft", "fftfreq", "fftshift", "ifft", "irfft", "rfft"]
