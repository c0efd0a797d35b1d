"""Fourier transforms, scaled as NumPy's. A complex tensor is a pair `(real, imaginary)`."""

from axgraph.ops.fourier import fft, fftfreq, fftshift, ifft, irfft, rfft

__all__ = ["fft", "fftfreq", "fftshift", "ifft", "irfft", "rfft"]
