"""Trains with checkpoints, and prints its weights' norm. A host may fail at a step on the way."""

import os
import signal
import subprocess
import sys
import time

import numpy as np

import axgraph as ng
from axgraph import nn, training
from axgraph.optimizers import Adam
from axgraph.training import checkpoint_file

path, failure = sys.argv[1:]
np.random.seed(0)
transformer = ng.transformers.allocate_transformer("hetr", silence_timeout=3, threads=1)
x = ng.placeholder({"N": 12, "F": 200})
model = nn.Sequential([nn.Affine(nout=200, activation=ng.tanh), nn.Affine(axes={"F": 200})])
data = training.ArrayIterator({"x": np.random.normal(size=(24, 200))}, 12, shuffle=True)


def fail(rank):
    if transformer.rank != rank:
        return
    if "pause" in failure:
        return time.sleep(6)
    if "cut" in failure:  # only the hosts of hosts.py have a link of this name
        subprocess.run(["ip", "link", "set", "cable", "down"], check=True)
    if "kill" in failure:
        os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)


def amid_training(history):
    if history.steps == 6 and "checkpoint" not in failure:
        fail(1)


def amid_a_checkpoint(descriptor):
    """The new file is written, but has yet to take the place of the older one."""
    if os.path.isdir(descriptor) or not os.path.exists(path):
        return
    if checkpoint_file.read(path).extra["fit"]["history"]["steps"] == 4:
        fail(0)


if "checkpoint" in failure:
    os.fsync = amid_a_checkpoint
options = {"epochs": 6, "checkpoint": path, "callbacks": [amid_training], "progress": False}
training.fit(transformer, {"x": x}, ng.squared_L2(model(x) - x), Adam(0.01), data, **options)
norm = sum(np.square(transformer.get_value(w)).sum() for w in model.variables.values())
sys.stdout.write(f"norm {norm}\n")  # in one piece, since the ranks' lines are mingled
