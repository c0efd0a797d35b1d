"""Every operator of the core ATen set compiles, and agrees with eager PyTorch."""

import pytest
import torch
from operator_samples import AGREES, Case, verdicts_on

aten = torch.ops.aten

NOT_TRANSLATED = {
    *("_fft_c2r", "_fft_r2c"),  # complex numbers
    *("nonzero", "_local_scalar_dense"),  # shapes and Python numbers that depend on the data
}
_KEYWORDS = {"out", "rounding_mode"}


def core_operators():
    names = [x[6:] for x in torch._C._dispatch_get_all_op_names() if x.startswith("aten::")]
    parts = [name.partition(".") for name in sorted(names)]
    found = [getattr(getattr(aten, name), overload or "default") for name, _, overload in parts]
    found = [x for x in found if torch.Tag.core in x.tags and name_of(x) not in NOT_TRANSLATED]
    return [x for x in found if not name_of(x).startswith("sym_")]  # Dynamo answers these itself


def name_of(operator):
    return operator.overloadpacket.__name__


def floats(*shape):
    return (torch.rand(shape) * 0.8 + 0.1).requires_grad_()


def fixed(*shape):
    return floats(*shape).detach()


def places(*shape):
    return torch.randint(3, shape)


def special_arguments():
    """By the operator's name and then the argument's, where `plain_argument` would not do."""
    line, image, volume = floats(2, 4, 5), floats(2, 4, 5, 5), floats(2, 4, 3, 4, 5)
    planar = {"kernel_size": [2, 2], "stride": [1, 1], "padding": [1, 1], "dilation": [1, 1]}
    pooled = {"self": image, "grad_output": floats(2, 4, 6, 6), **planar}
    solid = {"self": volume, "kernel_size": [2, 2, 2]}
    filtered = {**planar, "input": image, "weight": floats(4, 2, 2, 2), "groups": 2}
    filtered |= {"output_padding": [0, 0], "grad_output": floats(2, 4, 6, 6), "bias_sizes": [4]}
    normed = {"input": line, "weight": floats(4), "bias": floats(4), "training": True}
    normed |= {"running_mean": fixed(4), "running_var": fixed(4)}
    grouped = {**normed, "N": 2, "C": 4, "HxW": 5, "group": 2}
    layered = {"input": line, "normalized_shape": [5], "weight": floats(5), "bias": floats(5)}
    without_history = {"input": fixed(2, 4, 5), "grad_out": fixed(2, 4, 5)}
    resized = {"input": image, "output_size": [7, 3]}
    return {
        "_adaptive_avg_pool2d": {"self": image, "output_size": [2, 3]},
        "_adaptive_avg_pool2d_backward": {"self": image, "grad_output": floats(2, 4, 2, 3)},
        "_adaptive_avg_pool3d": {"self": volume, "output_size": [2, 3, 2]},
        "_embedding_bag": {"indices": places(5), "offsets": torch.tensor([0, 2, 2]), "mode": 2},
        "_native_batch_norm_legit": normed,
        "_native_batch_norm_legit_no_training": normed,
        "acosh": {"self": (fixed(3, 3) + 1).requires_grad_()},
        "adaptive_avg_pool1d": {"self": line, "output_size": [3]},
        "arange": {"start": 1, "end": 7},
        "as_strided": {"size": [2, 2], "stride": [1, 2]},
        "atan2.out": {"self": fixed(3, 3), "other": fixed(3, 3), "out": fixed(3, 3)},
        "avg_pool1d": {"self": line, "kernel_size": [2]},
        "avg_pool2d": pooled,
        "avg_pool2d_backward": pooled,
        "avg_pool3d": solid,
        "bmm": {"self": line, "mat2": floats(2, 5, 3)},
        "cat": {"tensors": [floats(2, 3), floats(1, 3)]},
        "clamp.default": {"min": 0.3, "max": 0.6},
        "clamp.Tensor": {"min": floats(3, 3), "max": floats(3)},
        "col2im": {"self": floats(2, 8, 16), "output_size": [3, 3], **planar},
        "constant_pad_nd": {"pad": [1, -1]},
        "convolution": filtered,
        "convolution_backward": filtered,
        "copy": {"self": fixed(3, 3), "src": fixed(3)},
        "div": {"rounding_mode": "floor"},
        "embedding_dense_backward": {"indices": places(3), "num_weights": 4},
        "empty_strided": {"stride": [1, 3]},
        "gather": {"index": places(2, 3)},
        "grid_sampler_2d": {"input": image, "grid": floats(2, 3, 3, 2)},
        "index": {"indices": [None, places(2)]},
        "index_put": {"indices": [places(3)]},
        "index_select": {"index": places(4)},
        "max_pool2d_with_indices": pooled,
        "max_pool2d_with_indices_backward": {**pooled, "indices": places(2, 4, 6, 6)},
        "max_pool3d_with_indices": solid,
        "native_group_norm": grouped,
        "native_group_norm_backward": {
            **grouped,
            **without_history,
            **{"weight": fixed(4), "mean": fixed(2, 2), "rstd": fixed(2, 2)},
        },
        "native_layer_norm": layered,
        "native_layer_norm_backward": {
            **layered,
            **without_history,
            **{"weight": fixed(5), "bias": fixed(5)},
            **{"mean": fixed(2, 4, 1), "rstd": fixed(2, 4, 1)},
        },
        "permute": {"dims": [1, 0]},
        "randperm": {"n": 5},
        "reflection_pad1d": {"self": line, "padding": [1, 2]},
        "reflection_pad2d": {"self": image, "padding": [1, 2, 2, 0]},
        "reflection_pad3d": {"self": volume, "padding": [1, 2, 2, 0, 1, 1]},
        "repeat": {"repeats": [2, 1, 2]},
        "replication_pad2d": {"self": image, "padding": [1, 2, 2, 0]},
        "replication_pad3d": {"self": volume, "padding": [1, 2, 2, 0, 1, 1]},
        "resize_": {"self": fixed(3, 3), "size": [2, 4]},
        "scatter_reduce": {"reduce": "amax"},
        "select": {"index": 1},
        "select_scatter": {"src": floats(3), "index": 1},
        "slice": {"start": 1},
        "slice_scatter": {"src": floats(2, 3), "step": 2},
        "split_with_sizes": {"split_sizes": [1, 2]},
        "topk": {"k": 2},
        "upsample_bilinear2d": resized,
        "upsample_nearest2d": resized,
        "view": {"size": [9]},
    }


def plain_argument(operator, argument):
    name, kind = argument.name, str(argument.type)
    is_bitwise = name_of(operator).startswith("bitwise")
    if kind == "Tensor" and name in ("mask", "condition"):
        return places(3, 3) > 0
    if kind == "Tensor":
        return places(3, 3) if is_bitwise or name in ("index", "indices") else floats(3, 3)
    if kind == "List[int]" or (name == "dim" and "List" in kind):
        return [3, 3] if name == "size" else [0]
    by_kind = {"number": 2, "int": 0, "float": 0.5, "bool": False, "List[bool]": [True] * 3}
    return None if kind.startswith("Optional") else by_kind[kind]


def case_of(operator, special):
    given = special.get(operator.__name__, special.get(name_of(operator), {}))
    arguments = {
        x.name: given[x.name] if x.name in given else plain_argument(operator, x)
        for x in operator._schema.arguments
        if x.name in given or not x.has_default_value()
    }
    leading = [x.name for x in operator._schema.arguments if not x.has_default_value()]
    args = [arguments.pop(name) for name in leading if name not in _KEYWORDS]

    name = name_of(operator)

    def call(*args, **kwargs):
        if name == "resize_":  # Dynamo lets no input change its shape
            return operator(args[0].clone(), *args[1:])
        return operator(*args, **kwargs)

    return Case(call, tuple(args), arguments, "empty" in name)


OPERATORS, PARTS = core_operators(), 8


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.slow
def test_every_core_operator_compiles_and_agrees(part):
    torch.manual_seed(part)
    operators, special = OPERATORS[part::PARTS], special_arguments()
    cases = [case_of(x, special) for x in operators]
    verdicts = verdicts_on(cases)
    assert len(OPERATORS) > 180 and len(verdicts) == len(operators), [
        str(x) for x, case in zip(operators, cases, strict=True) if not verdicts_on([case])
    ]
    faults = {str(x): v for x, v in zip(operators, verdicts, strict=True) if v.kind != AGREES}
    assert not faults
