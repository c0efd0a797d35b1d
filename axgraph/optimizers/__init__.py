"""Optimizers, which add the ops that update a cost's variables, and learning-rate policies."""

from axgraph.optimizers.averages import EMA
from axgraph.optimizers.base import LearningRateOptimizer
from axgraph.optimizers.custom import Optimizer, UpdateStep
from axgraph.optimizers.minimizing import least_squares, minimize
from axgraph.optimizers.rules import (
    Adadelta,
    Adagrad,
    Adam,
    AdamW,
    GradientDescentMomentum,
    Lion,
    Muon,
    RMSProp,
)

__all__ = [
    "EMA",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "GradientDescentMomentum",
    "LearningRateOptimizer",
    "Lion",
    "Muon",
    "Optimizer",
    "RMSProp",
    "UpdateStep",
    "least_squares",
    "minimize",
]
