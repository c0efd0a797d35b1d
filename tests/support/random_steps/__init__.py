"""The steps that random programs are made of. Importing a module enters its steps in `STEPS`."""

from random_steps import arithmetic, control, derivatives, effects, indexing, science, views
from random_steps.table import STEPS

__all__ = [
    "STEPS",
    "arithmetic",
    "control",
    "derivatives",
    "effects",
    "indexing",
    "science",
    "views",
]
