"""Find the communities of a random graph with attention over each node's neighbours.

A node's own features say little about its community, and a fifth of the nodes have a label.
"""

import numpy as np
from matplotlib.figure import Figure

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import Adam
from axgraph.training import NgraphArgparser

COMMUNITIES, FEATURES = 4, 8


def planted_graph(count):
    labels = np.arange(count) % COMMUNITIES
    features = np.eye(COMMUNITIES, FEATURES)[labels] + np.random.normal(size=(count, FEATURES))
    senders, receivers = np.random.randint(count, size=(2, 60 * count))
    is_kept = np.random.random(len(senders)) < np.where(
        labels[senders] == labels[receivers], 0.8, 0.04
    )
    return features, senders[is_kept], receivers[is_kept], labels


class GraphAttention(nn.Layer):
    """Each node adds a weighted mean of its neighbours' messages to a projection of its own."""

    def __init__(self, axis, **options):
        super().__init__(**options)
        self.own, self.message = nn.Affine(axes=axis), nn.Linear(axes=axis)
        self.query, self.axis = nn.Linear(axes=axis), axis

    @nn.SubGraph.scope_op_creation
    def __call__(self, x, senders, receivers):
        node = x.axes.batch_axis()
        messages = ng.take(self.message(x), senders, node)
        scores = ng.dot(ng.take(self.query(x), receivers, node), messages, over=self.axis)
        weights = ng.segment_softmax(scores / self.axis.length, receivers, node)
        return self.own(x) + ng.scatter(weights * messages, receivers, node)


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"num_iterations": 100})
    parser.add_argument("--nodes", type=int, default=2000, help="in the graph")
    parser.add_argument("--plot", default="communities.png", help="picture to write")
    args = parser.parse_args(argv)
    *graph, truth = planted_graph(args.nodes)
    is_known = np.random.random(args.nodes) < 0.2

    node = ng.make_axis(name="node", batch=True)
    edge, feature, hidden, community = ng.make_axes(
        {"edge": None, "feature": FEATURES, "hidden": 16, "community": COMMUNITIES}
    )
    x, labels = ng.placeholder([node, feature]), ng.placeholder(node, np.int32)
    senders, receivers = ng.placeholder(edge, np.int32), ng.placeholder(edge, np.int32)
    h = ng.relu(GraphAttention(hidden)(x, senders, receivers))
    logits = GraphAttention(community)(h, senders, receivers)
    loss = ng.cross_entropy(logits, labels, community, ignore_index=-1)

    with ngt.make_transformer() as transformer:
        results = [ng.argmax(logits, over=community), Adam(0.01)(loss)]
        step = transformer.computation(results, x, senders, receivers, labels)
        guesses = [
            step(*graph, np.where(is_known, truth, -1))[0] for _ in range(args.num_iterations)
        ]
    accuracies = (np.array(guesses) == truth)[:, ~is_known].mean(1)
    alone = (graph[0][:, :COMMUNITIES].argmax(1) == truth).mean()

    figure = Figure(layout="constrained")
    plot = figure.add_subplot(xlabel="step", ylabel="accuracy on nodes without a label")
    plot.plot(accuracies, label="with the graph")
    plot.axhline(alone, color="k", linestyle=":", label="the best rule without it")
    plot.legend()
    figure.savefig(args.plot)

    print(f"accuracy {accuracies[-1]:.2f}; without the graph, at best {alone:.2f}")
    if accuracies[-1] < alone + 0.2:
        raise SystemExit("error: the communities were not found")


if __name__ == "__main__":
    main()
