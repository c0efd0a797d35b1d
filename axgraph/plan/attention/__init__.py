"""Tiled attention: compute a product that is far larger than its factors a block of rows at a time.

    s = contract(q, k)            [T, S]         for each block of 128 rows of q:
    m = reduce max(s)             [T]                s = contract(q[block], k)     [128, S]
    p = exp(s - m)                [T, S]    →        m[block] = reduce max(s)
    out = contract(p, v)          [T, D]             p = exp(s - m[block])         [128, S]
                                                     out[block] = contract(p, v)

The product, and all that follows from it element by element, are the *scores*. They are never
stored whole: only their small *reductions* are. The logits of a large vocabulary are scores too. A
reduction that is needed later than the others, as in the backward pass, gets a second loop, which
rematerialises the blocks. A block holds whole rows, so softmax needs no running maximum.

| Module      | Job                                                                          |
|-------------|------------------------------------------------------------------------------|
| `scores`    | finds the scores, chooses their rows, and sorts their reductions into loops  |
| `blocks`    | rebuilds a loop's nodes for one block                                        |
| `masks`     | finds the columns that a mask hides from a block, so that they are skipped   |
| `diagonals` | does so for comparisons of positions, at any lengths                         |
| `guards`    | checks at run time what skipping a finite mask, such as −10⁹, has assumed    |
| `stages`    | chooses which blocks take which columns                                      |
| `loops`     | writes the loops                                                             |
"""
