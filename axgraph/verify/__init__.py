"""Checks of the compiler's own work, which `verify=True` turns on. Internal.

They are written from what programs and plans are defined to mean, and share no analysis with the
passes, the planner or the scheduler, so that a mistake there is not repeated here.

| Module      | Checks                                                                       |
|-------------|------------------------------------------------------------------------------|
| `plans`     | that each read finds the value which the program names                       |
| `schedules` | that tiling keeps dependences, that tiles keep apart, and the arena's reuse |

`ir/verify.py` checks programs. Symbolic sizes are checked at a few lengths of their class.
"""
