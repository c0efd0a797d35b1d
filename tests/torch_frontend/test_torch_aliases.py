"""Views, writes in place, strides and grad modes mean what they do in eager PyTorch."""

import pytest
import torch
from beside_eager import assert_same, check, compiled, leaf


def write_through_a_slice(x):
    y = x * 2
    row = y[1]
    y[:, 1:3] = x[:, :2].exp()
    y[::2, -1] += 1
    return row * 3, y


def write_through_a_transpose_and_a_reshape(x):
    y = x + 1
    y.t()[0].mul_(x[:, 0])
    y.view(-1)[5:9].zero_()
    y.diagonal(1).fill_(7)
    return y


def write_unseen_by_autograd(x):
    y = x + 1
    with torch.no_grad():
        y[0] = 5
    y.detach()[1] *= 3
    y.data[2] -= 1
    return y * y


def history_of_a_detached_tensor(x):
    y = x + 1
    z = y.detach()
    z += x * x
    return y * 2, z * 3


def reshape_in_place(x):
    y = x * 2
    before = y[0]
    y.unsqueeze_(0).transpose_(1, 2).relu_()
    return y + 1, before + 1


def fill_step_by_step(x):
    out = torch.zeros(4, 5)
    for t in range(1, 5):
        out[:, t] = torch.tanh(out[:, t - 1] + x[:, t])
    return out


def write_by_a_mask_and_by_indices(x):
    y = x.clone()
    y[y < 0] = 0.5
    y[torch.tensor([0, 2]), torch.tensor([1, -1])] = x[3, :2]
    return y


def result_in_out(x):
    y = torch.empty(4, 5)
    torch.add(x.detach(), 1, out=y)
    return y * x


def grad_mode_on_and_off(x):
    with torch.no_grad():
        scale = x.abs().max()
        with torch.enable_grad():
            inner = x * 2
    return x / scale, scale, inner, x * 0, torch.zeros_like(x)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        write_through_a_slice,
        write_through_a_transpose_and_a_reshape,
        write_unseen_by_autograd,
        history_of_a_detached_tensor,
        reshape_in_place,
        fill_step_by_step,
        write_by_a_mask_and_by_indices,
        result_in_out,
        grad_mode_on_and_off,
    ],
)
def test_writes_within_a_graph(function, dynamic):
    check(function, leaf(4, 5), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_are_written(dynamic):
    def function(w, total, counts):
        y = w * total
        total += w.detach()
        counts[1:] += 1
        with torch.no_grad():
            w.clamp_(-0.5, 0.5)
        return y.detach() + w * total

    check(function, leaf(4, 5), torch.ones(5, 4).t(), torch.arange(6)[::2], dynamic=dynamic)


def test_a_write_to_an_input_becomes_part_of_its_history():
    def inner(h, w):
        h.mul_(w).relu_()

    def around(function):
        x, w = leaf(3, 4), leaf(4)
        h = x + 1
        function(h, w)
        return h, torch.autograd.grad(h.square().sum(), [x, w])

    assert_same(around(compiled(inner)), around(inner))


def test_results_share_memory_where_they_would():
    def function(x):
        y = x + 1
        return x[1:].t(), y, y[0], y.detach()

    x = torch.zeros(3, 4)
    of_input, y, row, detached = compiled(function)(x)
    of_input += 1
    row += 5
    assert x.sum() == 8 and y[0, 0] == detached[0, 0] == 6


@pytest.mark.parametrize("first", [True, False])
def test_inputs_that_overlap(first):
    def function(a, b):
        a += 1
        return a * b

    ours = compiled(function)
    for overlap in (first, not first, first):
        pairs = [(x[:4], x[2:6] if overlap else x[4:]) for x in torch.arange(16.0).view(2, 8) % 8]
        assert_same(ours(*pairs[0]), function(*pairs[1]))


LAYOUTS = {
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "reversed": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "with gaps": lambda x: x.repeat_interleave(2, 3)[..., ::2],
    "expanded": lambda x: x[:1].expand_as(x),
    "at an offset": lambda x: torch.cat([x, x])[len(x) :],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_strides(layout):
    def function(x, w):
        return torch.nn.functional.conv2d(x, w).relu()

    x, w = (layout(t.detach()).requires_grad_() for t in (leaf(2, 3, 6, 7), leaf(4, 3, 2, 3)))
    ours, theirs = compiled(function)(x, w), function(x, w)
    assert_same(*([y, torch.autograd.grad(y.square().sum(), [x, w])] for y in (ours, theirs)))
    assert ours.stride() == theirs.stride()


def test_autograd_learns_of_a_write():
    x, w = torch.ones(3), leaf(3)
    y = x * w
    compiled(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
