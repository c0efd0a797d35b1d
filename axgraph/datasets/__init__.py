"""Standard data sets, from a folder of their published files, which are downloaded if missing."""

from axgraph.datasets.cifar import CIFAR10, CIFAR100
from axgraph.datasets.idx import MNIST, FashionMNIST
from axgraph.datasets.treebank import PTB

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "PTB", "FashionMNIST"]
