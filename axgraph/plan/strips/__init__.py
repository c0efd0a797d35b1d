"""Strip mining: compute a product that is much larger than its factors a few rows at a time.

The scores of attention and the logits of a large vocabulary are such products. With all that
follows from them element by element they are *wide*, and are never stored whole. A loop over strips
of rows computes them, and the small results that they end in. Where such a result is needed later
than the others, as in the backward pass, a second loop computes the strips again.
"""
