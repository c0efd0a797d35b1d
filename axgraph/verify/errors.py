"""What a verifier raises."""

from __future__ import annotations


class VerificationError(RuntimeError):
    """The compiler, or a pass of the user's, made something that breaks the rules of its IR."""
