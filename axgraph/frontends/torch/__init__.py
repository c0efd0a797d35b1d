"""PyTorch's models, compiled by axgraph. `torch.compile(model, backend="axgraph")` needs no import.

| Module                   | Job                                                             |
|--------------------------|-----------------------------------------------------------------|
| `backend`                | what `torch.compile` calls with each graph that it has captured |
| `step`                   | `compile_step`, which finds the piece that gives the loss       |
| `fusion`, `optimizers`   | such a piece with its gradients and the update, as one function |
| `layer`, `capture`       | `wrap`, and one call of a module on the user's ops              |
| `naming`, `assumptions`  | the axes of such a call's results, and what it takes of lengths |
| `probing`                | tries the lengths 0 and 1, which tracing takes not to occur     |
| `snapshots`              | puts a module back as it was, after it has been called          |
| `partition`              | divides a graph into pieces, and what PyTorch must run itself   |
| `selections`             | divides what selects by a mask, so that pieces can compute it   |
| `evaluation`             | runs a graph's nodes on fake tensors, under a recording         |
| `recording`              | sees each operator that a node calls, and builds our ops for it |
| `operators`              | the translation of each operator                                |
| `aliases`, `strides`     | views, and writes through them                                  |
| `symbols`                | symbolic sizes as fed lengths                                   |
| `pieces`, `gradients`    | a translated piece as a function of tensors, under autograd     |
| `native`, `resources`    | the call of a plan on PyTorch's memory and threads              |
| `dtypes`, `layouts`      | what PyTorch's tensors hold, and how they lie in memory         |
| `internals`              | all that we take from the undocumented parts of PyTorch         |
"""

from axgraph.frontends.torch import internals  # noqa: F401 (first, since it checks the version)
from axgraph.frontends.torch.layer import Wrapped, wrap
from axgraph.frontends.torch.step import compile_step

__all__ = ["Wrapped", "compile_step", "wrap"]
