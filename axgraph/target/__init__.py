"""What a program is compiled for. Every step of the compiler may ask it. Internal."""

from axgraph.target.description import Target

__all__ = ["Target"]
