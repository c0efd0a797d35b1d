"""Balance gymnasium's CartPole-v1 with a deep Q-network (double Q-learning, a soft target)."""

import control
import numpy as np

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.nn import Affine, Sequential
from axgraph.optimizers import Adam
from axgraph.training import (
    NgraphArgparser,
    ReplayBuffer,
    hard_update,
    make_bound_computation,
    soft_update,
)

defaults = {"batch_size": 64, "num_iterations": 100_000, "iter_interval": 1000}
args = NgraphArgparser(description=__doc__, default_overrides=defaults).parse_args()

N, sensor, move = ng.make_axes({"N": args.batch_size, "sensor": 4, "move": 2})
state, following = ng.placeholder([N, sensor]), ng.placeholder([N, sensor])
action, reward, ended = ng.placeholder([N], np.int32), ng.placeholder([N]), ng.placeholder([N])
fields = {
    "state": state,
    "action": action,
    "reward": reward,
    "following": following,
    "ended": ended,
}


def network(name):
    hidden = [Affine(nout=64, activation=ng.relu), Affine(nout=64, activation=ng.relu)]
    return Sequential([*hidden, Affine(axes=move)], name=name)


def value_of(values, chosen):
    return ng.take(values, chosen, move)


online, target = network("online"), network("target")
future = value_of(target(following), ng.argmax(online(following)))
aim = ng.stop_gradient(reward + 0.99 * (1 - ended) * future)
loss = ng.square(value_of(online(state), action) - aim)
update = ng.sequential([Adam(1e-3)(loss, subgraph=online), soft_update(target, online, tau=0.01)])

seen = ng.placeholder([sensor])  # one state: the same layers serve without a batch axis
with ngt.make_transformer() as transformer:
    transformer.computation(hard_update(target, online))()
    learn = make_bound_computation(transformer, {"update": update}, fields)
    choose = transformer.computation(ng.argmax(online(seen)), seen)

    def act(state):
        return int(choose(state))

    def explore(state, step):
        at_random = np.random.rand() < max(0.05, 1 - step / 5000)
        return np.random.randint(move.length) if at_random else act(state)

    memory = ReplayBuffer(50_000, fields)
    control.train("CartPole-v1", args, transformer, memory, act, explore, learn, goal=475)
