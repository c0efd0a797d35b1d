"""The models written from axgraph's manual, with nothing done to help the compiler."""

import numpy as np

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import nn
from axgraph.optimizers import Adam

from . import workloads


class Weights:
    """`w(key, "K C")` is the variable that starts as that array, with those axis names."""

    def __init__(self, values):
        self.values = values
        self.variables = {}

    def __call__(self, key, names):
        if key not in self.variables:
            value = self.values[key]
            value = value.squeeze(1) if value.ndim > len(names.split()) else value
            axes = dict(zip(names.split(), value.shape, strict=True))
            self.variables[key] = ng.variable(axes, initial_value=value)
        return self.variables[key]


def integers(**lengths):
    return ng.placeholder(lengths, np.int32)


def floats(**lengths):
    return ng.placeholder(lengths)


def length(x, name):
    return x.axes.get_by_names(name).length


def mean(x):
    return ng.mean(x, out_axes=())


def merge(x, **groups):
    """`merge(x, C="A K")` joins the axes A and K, in row-major order, into one named C."""
    merged = [name for names in groups.values() for name in names.split()]
    others = {axis.name: axis.length for axis in x.axes if axis.name not in merged}
    new = {
        key: int(np.prod([length(x, name) for name in names.split()]))
        for key, names in groups.items()
    }
    return ng.reshape(ng.axes_with_order(x, [*others, *merged]), others | new)


def with_bias(w, y, key):
    return y + w(key + ".bias", "C") if key + ".bias" in w.values else y


def linear(w, x, key):
    return with_bias(w, ng.rename(ng.dot(x, w(key, "K C")), {"K": "C"}), key)


def conv(w, x, key, window=None, **options):
    window = window or {"H": "R", "W": "S"}
    taps = " ".join(window.values())
    if w.values[key].shape[1] == 1:
        y = ng.conv(x, w(key, "C " + taps), window, keep="C", **options)
    else:
        y = ng.rename(ng.conv(x, w(key, "K C " + taps), window, **options), {"K": "C"})
    return with_bias(w, y, key)


def normalize(w, x, key):
    layer = nn.LayerNorm(x.axes.find_by_name("C"))
    y = layer(x)
    w.variables[key + ".gain"], w.variables[key + ".bias"] = layer.gamma, layer.beta
    return y


def mlp(w, x, key):
    up = linear(w, normalize(w, x, key + ".norm"), key + ".up")
    return linear(w, ng.gelu(up), key + ".down")


def attention(w, x, key, heads, over, bias):
    """Self-attention among the positions `over`, which for the keys are named with a 2."""
    qkv = ng.split_axis(linear(w, x, key + ".qkv"), "C", dict(G=3, A=heads, K=None))
    others = {name: name + "2" for name in over}
    q, k, v = qkv[{"G": 0}], ng.rename(qkv[{"G": 1}], others), ng.rename(qkv[{"G": 2}], others)
    scores = ng.dot(q, k, over="K") / length(q, "K") ** 0.5
    chances = ng.softmax(scores + bias, over=list(others.values()))
    mixed = ng.dot(chances, v, over=list(others.values()))
    return linear(w, merge(mixed, C="A K"), key + ".out")


def moe(w, n, t, heads, k, experts, hidden):
    x, target = floats(N=n, T=t, C=heads * k), floats(N=n, T=t, C=heads * k)
    seen = ng.arange(ng.make_axis(t, "T2")) <= ng.arange(ng.make_axis(t, "T"))
    mask = ng.where(seen, 0.0, -np.inf)
    h = x + attention(w, normalize(w, x, "attention.norm"), "attention", heads, ["T"], mask)
    tokens = normalize(w, h, "norm")
    chances = ng.softmax(ng.dot(tokens, w("router", "E C")), over="E")
    gates, chosen = (ng.rename(part, {"E": "J"}) for part in ng.top_k(chances, "E", 2))
    gates = gates / ng.sum(gates, over="J")

    up = ng.gelu(ng.dot(tokens, ng.take(w("up", "E M C"), chosen, "E"), over="C"))
    down = ng.dot(up, ng.take(w("down", "E C M"), chosen, "E"), over="M")
    h = h + ng.dot(down, gates, over="J")

    routed = ng.one_hot(chosen, ng.make_axis(experts, "E"))
    load = ng.dot(ng.mean(routed, over=["N", "T", "J"]), ng.mean(chances, over=["N", "T"]))
    return mean(ng.square(h - target)) + workloads.BALANCE * experts * load, (x, target)


def mamba(w, n, t, c, state, rank):
    x, target = floats(N=n, T=t, C=c), floats(N=n, T=t, C=c)
    u, gate = ng.split(linear(w, normalize(w, x, "norm"), "in"), "C", [2 * c, 2 * c])
    u = ng.silu(conv(w, u, "conv", {"T": "R"}, padding="causal"))
    delta, write, read = ng.split(linear(w, u, "select"), "C", [rank, state, state])
    delta = ng.softplus(linear(w, delta, "delta"))
    decay = -ng.exp(w("decay", "C S"))

    def advance(h, now):
        delta, u, write, read = now
        h = ng.exp(delta * decay) * h + delta * u * write
        return h, ng.dot(h, read, over="S")

    inputs = delta, u, ng.rename(write, {"C": "S"}), ng.rename(read, {"C": "S"})
    _, y = ng.scan(advance, ng.constant(0, dict(N=n, C=2 * c, S=state)), inputs, over="T")
    y = (y + u * w("skip", "C")) * ng.silu(gate)
    return mean(ng.square(x + linear(w, y, "out") - target)), (x, target)


def convnext(w, n, side, c, blocks, y):
    x, labels = floats(N=n, C=3, H=side, W=side), integers(N=n)

    def stage(h, name):
        for key in (f"{name}.{i}" for i in range(blocks)):
            h = h + mlp(w, conv(w, h, key + ".depthwise", padding=3), key) * w(key + ".scale", "C")
        return h

    h = stage(normalize(w, conv(w, x, "0.patches", stride=2), "stem"), 0)
    h = stage(conv(w, normalize(w, h, "0.norm"), "1.patches", stride=2), 1)
    logits = linear(w, normalize(w, ng.mean(h, over=["H", "W"]), "1.norm"), "head")
    return mean(ng.cross_entropy(logits, labels, "C")), (x, labels)


def mix_modes(w, real, imaginary, key):
    """Multiply each frequency's channels by its complex matrix."""
    a, b = (w(key, "C K H W Z")[{"Z": part}] for part in range(2))

    def times(x, y):
        return ng.rename(ng.dot(x, y, over="C"), {"K": "C"})

    return times(real, a) - times(imaginary, b), times(real, b) + times(imaginary, a)


def spectral_conv(w, h, key, side, modes):
    def lowest(part):
        corners = [
            part[{"H": rows, "W": slice(modes)}] for rows in (slice(modes), slice(-modes, None))
        ]
        return ng.concat_along_axis(corners, "H")

    def spread(part):
        top, bottom = ng.split(part, "H", [modes, modes])
        return ng.concat_along_axis([ng.pad(top, {"H": (0, side - 2 * modes)}), bottom], "H")

    mixed = mix_modes(w, *map(lowest, ng.fft.rfft(h, ["H", "W"])), key)
    return ng.fft.irfft(tuple(map(spread, mixed)), ["H", "W"], side)


def fno(w, n, side, c, modes, layers):
    x, target = floats(N=n, H=side, W=side, C=3), floats(N=n, H=side, W=side, C=1)
    h = linear(w, x, "lift")
    for i in range(layers):
        h = spectral_conv(w, h, f"{i}.spectral", side, modes) + linear(w, h, f"{i}.local")
        h = ng.gelu(h) if i < layers - 1 else h
    return mean(ng.square(linear(w, ng.gelu(linear(w, h, "up")), "head") - target)), (x, target)


def kalman(w, n, t, state, seen):
    readings, present = floats(T=t, N=n, O=seen), floats(T=t, N=n)
    i, j, o, p = ng.make_axes(dict(I=state, J=state, O=seen, P=seen))
    motion, sensor = w("motion", "K I"), w("sensor", "O I")
    process = ng.eye(i, j) * ng.exp(w("process", "I"))
    noise = ng.eye(o, p) * ng.exp(w("noise", "O"))

    def advance(belief, now):
        (centre, spread), (reading, present) = belief, now
        centre = ng.rename(ng.dot(motion, centre), {"K": "I"})
        spread = ng.dot(ng.dot(motion, spread), ng.rename(motion, {"K": "L", "I": "J"}))
        spread = ng.rename(spread, {"K": "I", "L": "J"}) + process
        cross = ng.dot(sensor, spread)
        expected = ng.dot(cross, ng.rename(sensor, {"O": "P", "I": "J"})) + noise
        root = ng.linalg.cholesky(expected, ("O", "P"))
        gain = ng.linalg.solve_triangular(root, cross, ("O", "P"))
        error = ng.linalg.solve_triangular(root, reading - ng.dot(sensor, centre), ("O", "P"))
        weighted = ng.rename(gain, {"J": "I"}) * present
        centre = centre + ng.dot(weighted, error, over="P")
        spread = spread - ng.dot(weighted, gain, over="P")
        size = ng.sum(ng.log(ng.diagonal(root, ("O", "P"))), over="O")
        return (centre, spread), present * (size + ng.sum(ng.square(error), over="P") / 2)

    batch = ng.make_axis(n, "N")
    start = ng.constant(0, [batch, i]), ng.broadcast(ng.eye(i, j), [batch, i, j])
    return mean(ng.scan(advance, start, (readings, present), over="T")[1]), (readings, present)


def middle_row(u):
    return u[{"H": length(u, "H") // 2}]


def wave(w, n, t, side):
    sources, pulse = floats(N=n, H=side, W=side), floats(T=t)
    recorded = floats(T=t, N=n, W=side)
    courant = ng.square(0.6 * ng.sigmoid(w("speed", "H W") + 1))

    def advance(fields, strength):
        before, u = fields
        p = ng.pad(u, {"H": 1, "W": 1})
        around = p[:, :-2, 1:-1] + p[:, 2:, 1:-1] + p[:, 1:-1, :-2] + p[:, 1:-1, 2:]
        after = 2 * u - before + courant * (around - 4 * u) + strength * sources
        return (u, after), middle_row(after)

    rest = ng.constant(0, sources.axes)
    _, traces = ng.scan(advance, (rest, rest), pulse, over="T")
    return mean(ng.square(traces - recorded)), (sources, pulse, recorded)


def compile_step(model, sizes, weights, rate, variant):
    """Return the training computation of a model, and its variables by name."""
    w = Weights(weights)
    loss, inputs = model(w, **sizes)
    optimizer = Adam(rate[1])
    transformer = ngt.allocate_transformer(variant or "cpu")
    return transformer.computation([loss, optimizer(loss)], *inputs), w.variables


def build(name, sizes, weights, rate, variant):
    train, variables = compile_step(globals()[name], sizes, weights, rate, variant)

    def read_weights():
        return {key: train.transformer.get_value(op) for key, op in variables.items()}

    return lambda *batch: float(train(*batch)[0]), read_weights
