"""The models in PyTorch. Variants: none (eager), `nhwc` (channels last), `compile`."""

import math
from functools import partial
from itertools import count

import torch
import torch.nn.functional as F

from . import workloads

VARIANTS = {
    "nhwc": ("convnext", "fno"),
    # The others have long loops or complex numbers.
    "compile": ("moe", "convnext"),
}


def linear(w, x, key):
    return F.linear(x, w[key], w.get(key + ".bias"))


def conv(w, x, key, **options):
    groups = x.shape[1] // w[key].shape[1]
    return F.conv2d(x, w[key], w.get(key + ".bias"), groups=groups, **options)


def layer_norm(w, x, key):
    return F.layer_norm(x, x.shape[-1:], w[key + ".gain"], w[key + ".bias"])


def last(x):
    return x.permute(0, 2, 3, 1)


def first(x):
    return x.permute(0, 3, 1, 2)


def mlp(w, x, key):
    return linear(w, F.gelu(linear(w, layer_norm(w, x, key + ".norm"), key + ".up")), key + ".down")


def attention(w, x, key, heads, attend=F.scaled_dot_product_attention):
    q, k, v = linear(w, x, key + ".qkv").unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return linear(w, attend(q, k, v).transpose(1, 2).flatten(2), key + ".out")


@torch.compiler.disable  # its shapes depend on the data
def run_experts(w, tokens, gates, chosen):
    counts = torch.bincount(chosen, minlength=len(w["up"])).tolist()
    order = chosen.argsort(stable=True)
    sent = tokens.index_select(0, order // 2).split(counts)
    parts = zip(sent, w["up"], w["down"], strict=True)
    done = torch.cat([F.linear(F.gelu(F.linear(x, up)), down) for x, up, down in parts])
    return torch.zeros_like(tokens).index_add_(0, order // 2, done * gates[order, None])


def moe(w, x, target, *, heads, experts, **_):
    causal = partial(F.scaled_dot_product_attention, is_causal=True)
    h = x + attention(w, layer_norm(w, x, "attention.norm"), "attention", heads, causal)
    tokens = layer_norm(w, h, "norm").flatten(0, 1)
    chances = linear(w, tokens, "router").softmax(1)
    gates, chosen = chances.topk(2)
    gates, chosen = (gates / gates.sum(1, keepdim=True)).flatten(), chosen.flatten()
    h = h + run_experts(w, tokens, gates, chosen).view_as(h)
    load = F.one_hot(chosen, experts).float().mean(0) @ chances.mean(0)
    return F.mse_loss(h, target) + workloads.BALANCE * experts * load


def mamba(w, x, target, *, state, rank, **_):
    u, gate = linear(w, layer_norm(w, x, "norm"), "in").chunk(2, 2)
    u = F.conv1d(F.pad(u.mT, (3, 0)), w["conv"], w["conv.bias"], groups=u.shape[2])
    u = F.silu(u.mT.contiguous())
    delta, write, read = linear(w, u, "select").split([rank, state, state], 2)
    delta = F.softplus(linear(w, delta, "delta"))
    decay = -w["decay"].exp().T.contiguous()
    inputs = delta[:, :, None], (delta * u)[:, :, None], write[..., None], read[:, :, None]
    h, outputs = x.new_zeros(len(x), *decay.shape), []
    for dt, pushed, b, c in zip(*(each.unbind(1) for each in inputs), strict=True):
        h = torch.addcmul((dt * decay).exp() * h, pushed, b)
        outputs.append(torch.bmm(c, h))
    y = torch.addcmul(torch.cat(outputs, 1), u, w["skip"]) * F.silu(gate)
    return F.mse_loss(x + linear(w, y, "out"), target)


def convnext(w, x, labels, *, blocks, **_):
    def stage(h, name):
        for key in (f"{name}.{i}" for i in range(blocks)):
            z = mlp(w, last(conv(w, first(h), key + ".depthwise", padding=3)), key)
            h = torch.addcmul(h, z, w[key + ".scale"])
        return h

    h = stage(layer_norm(w, last(conv(w, x, "0.patches", stride=2)), "stem"), 0)
    h = stage(last(conv(w, first(layer_norm(w, h, "0.norm")), "1.patches", stride=2)), 1)
    logits = linear(w, layer_norm(w, h.mean((1, 2)), "1.norm"), "head")
    return F.cross_entropy(logits, labels.long())


def fno(w, x, target, *, side, modes, layers, nhwc, **_):
    def spectral_conv(h, key):
        low = torch.fft.rfft2(h)[..., :modes]
        low = torch.cat([low[:, :, :modes], low[:, :, -modes:]], 2).permute(2, 3, 0, 1)
        matrices = torch.view_as_complex(w[key]).permute(2, 3, 0, 1)
        top, bottom = (low.contiguous() @ matrices.contiguous()).permute(2, 3, 0, 1).chunk(2, 2)
        gap = top.new_zeros(*top.shape[:2], side - 2 * modes, modes)
        return torch.fft.irfft2(torch.cat([top, gap, bottom], 2), (side, side))

    def local(h, key):
        if nhwc:
            return first(linear(w, last(h), key))
        matrix = w[key].expand(len(h), -1, -1)
        return torch.baddbmm(w[key + ".bias"][:, None], matrix, h.flatten(2)).unflatten(
            2, (side, -1)
        )

    h = local(first(x), "lift")
    for i in range(layers):
        h = local(h, f"{i}.local") + spectral_conv(h, f"{i}.spectral")
        h = F.gelu(h) if i < layers - 1 else h
    return F.mse_loss(last(local(F.gelu(local(h, "up")), "head")), target)


def kalman(w, readings, present, *, n, state, **_):
    motion, sensor = w["motion"], w["sensor"]
    process, noise = w["process"].exp().diag(), w["noise"].exp().diag()
    centre, spread = torch.zeros(n, state), torch.eye(state).expand(n, -1, -1)
    roots, errors = [], []
    for reading, counts in zip(readings, present[..., None, None], strict=True):
        centre, spread = centre @ motion.T, motion @ spread @ motion.T + process
        cross = sensor @ spread
        roots.append(torch.linalg.cholesky(cross @ sensor.T + noise))
        both = torch.cat([cross, (reading - centre @ sensor.T)[..., None]], 2)
        gain, error = torch.linalg.solve_triangular(roots[-1], both, upper=False).split(state, 2)
        weighted = gain.mT * counts
        centre, spread = centre + (weighted @ error)[..., 0], spread - weighted @ gain
        errors.append(error)
    size = torch.stack(roots).diagonal(0, 2, 3).log().sum(2)
    return (present * (size + torch.stack(errors).square().sum((2, 3)) / 2)).mean()


def wave(w, sources, pulse, recorded, *, side, **_):
    courant = (0.6 * (w["speed"] + 1).sigmoid()).square()
    before = u = torch.zeros_like(sources)
    traces = []
    for strength in pulse.tolist():
        p = F.pad(u, (1, 1, 1, 1))
        around = p[:, :-2, 1:-1] + p[:, 2:, 1:-1] + p[:, 1:-1, :-2] + p[:, 1:-1, 2:]
        after = torch.addcmul(2 * u - before, courant, around.sub(u, alpha=4))
        before, u = u, after.add(sources, alpha=strength)
        traces.append(u[:, side // 2])
    return F.mse_loss(torch.stack(traces), recorded)


def window_tables(side, window):
    """The positions of a window's biases, and the mask of the shifted windows."""
    positions = torch.from_numpy(workloads.relative_positions(window)).long().flatten()
    mask = torch.from_numpy(workloads.shift_mask(side, window))
    return positions, mask.reshape(-1, 1, window**2, window**2)


def make_adam(w, rate):
    adam, steps = torch.optim.Adam(w.values(), rate, fused=True), count(1)

    def match_epsilon(*_):  # axgraph adds it before the correction of the bias
        adam.param_groups[0]["eps"] = 1e-8 / math.sqrt(1 - 0.999 ** next(steps))

    adam.register_step_pre_hook(match_epsilon)
    return adam


def build(name, sizes, weights, rate, variant):
    if variant and name not in VARIANTS.get(variant, ()):
        return None
    torch.set_flush_denormal(True)  # as axgraph and JAX do
    w = {key: torch.tensor(value) for key, value in weights.items()}
    if variant:
        layout = torch.channels_last
        w = {key: v.to(memory_format=layout) if v.ndim == 4 else v for key, v in w.items()}
    w = {key: value.requires_grad_() for key, value in w.items()}
    loss_of = torch.compile(globals()[name]) if variant == "compile" else globals()[name]
    optimizer = make_adam(w, rate[1])
    options = dict(sizes, nhwc=variant in ("nhwc", "compile"))

    def step(*batch):
        loss = loss_of(w, *map(torch.from_numpy, batch), **options)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step, lambda: {key: value.detach().numpy().copy() for key, value in w.items()}
