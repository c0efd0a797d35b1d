"""`load_weights` and `save_weights`, on files as they are published."""

import json
import pickle
import tempfile
import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import torch

import axgraph as ng
from axgraph import nn
from axgraph.training import load_weights, save_weights, undo
from axgraph.transformers import allocate_transformer

TENSORS = {
    "a": torch.arange(24.0).reshape(4, 6),
    "b": torch.tensor([1.5, -2, 3]),
    "other": torch.ones(2),
}


class Model:
    def __init__(self):
        self.a, self.b = (
            ng.variable({"k": 3, "one": 1, "d": 4, "head": 2}),
            ng.variable([ng.make_axis(3)]),
        )
        self.mapping = {"a": (self.a, "d (head k)"), "b": (self.b, "_")}
        self.transformer = allocate_transformer("cpu")

    def load(self, source, mapping=None):
        load_weights(self.transformer, source, mapping or self.mapping)

    def values(self):
        return [self.transformer.get_value(op) for op in (self.a, self.b)]


def sharded(folder):
    """As in Hugging Face's cache, where each name is a link to a blob."""
    (folder / "snapshot").mkdir()
    places = {key: f"model-{k}.safetensors" for k, key in enumerate(TENSORS)}
    for (key, name), dtype in zip(
        places.items(), (torch.bfloat16, torch.float16, torch.float8_e5m2), strict=True
    ):
        safetensors.torch.save_file({key: TENSORS[key].to(dtype)}, folder / key)
        (folder / "snapshot" / name).symlink_to(f"../{key}")
    (folder / "snapshot/model.safetensors.index.json").write_text(
        json.dumps({"weight_map": places})
    )
    return folder / "snapshot"


def single(folder):
    safetensors.torch.save_file(TENSORS, folder / "blob")
    return folder / "blob"


def zipped(folder):
    np.savez_compressed(folder / "w.npz", **TENSORS)
    return folder / "w.npz"


@pytest.mark.parametrize("source", [sharded, single, zipped, lambda _: TENSORS])
def test_each_kind_of_source(source, tmp_path):
    model = Model()
    model.load(source(tmp_path))
    a, b = model.values()
    assert (a[:, 0] == TENSORS["a"].reshape(4, 2, 3).permute(2, 0, 1).numpy()).all()
    assert b.tolist() == [1.5, -2, 3]
    save_weights(model.transformer, tmp_path / "again", model.mapping)
    again = safetensors.torch.load_file(tmp_path / "again")
    assert list(again) == ["a", "b"] and all(torch.equal(again[key], TENSORS[key]) for key in again)


def test_a_fused_matrix_goes_into_several_variables(tmp_path):
    theirs, ours = torch.nn.MultiheadAttention(6, 2, batch_first=True), nn.Attention(2)
    torch.nn.init.normal_(theirs.in_proj_bias)
    x, transformer = ng.placeholder({"N": 2, "REC": 3, "F": 6}), allocate_transformer("cpu")
    run, W, b = transformer.computation(ours(x), x), ours.W, ours.b
    mapping = {
        "in_proj_weight": ([W["query"], W["key"], W["value"]], "(* head~ head_feature~) F"),
        "in_proj_bias": ([b["query"], None, b["value"]], "(* head head_feature)"),
        "out_proj.weight": (W["output"], "F~ (head head_feature)"),
    }
    load_weights(transformer, theirs.state_dict(), mapping)
    value = torch.randn(2, 3, 6)
    np.testing.assert_allclose(run(value), theirs(value, value, value)[0].detach(), 1e-4, 1e-5)
    save_weights(transformer, tmp_path / "w", mapping)
    assert torch.equal(
        safetensors.torch.load_file(tmp_path / "w")["in_proj_weight"], theirs.in_proj_weight
    )


def test_slices_and_tied_keys():
    model = Model()
    model.load({"x": [4, 5], "y": 6}, {"x": (model.b[1:], "_"), "y": (model.b[0], "")})
    assert model.values()[1].tolist() == [6, 4, 5]
    tied = {"head": (model.b, "_"), "b": (model.b, "_")}
    model.load(TENSORS, tied)
    with pytest.raises(ValueError, match="b: it is tied to 'head', but"):
        model.load({**TENSORS, "head": np.zeros(3)}, tied)
    assert model.values()[1].tolist() == [1.5, -2, 3]


def test_one_error_lists_everything_and_nothing_changes():
    model, spare = Model(), [ng.variable({"F": 2}) for _ in range(4)]
    wrong = {
        "a": (model.a, "(head k) d"),
        "gone": (spare[0], "F"),
        "other": (spare[1], "G"),
        "c": (spare[2], "(F"),
        "d": spare[3],
    }
    with pytest.raises(ValueError) as caught:
        model.load(TENSORS, model.mapping | wrong)
    for words in (
        "(4, 6), but its axes give (6, 4)",
        "gone: it is not",
        "'G' is not",
        "cannot read",
        "d: expected",
    ):
        assert words in str(caught.value)
    assert not any(value.any() for value in model.values())


def claiming_too_much(data):
    header = json.dumps(
        {"b": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}
    ).encode()
    return len(header).to_bytes(8, "little") + header


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[:-5],
    "huge_header": lambda data: (2**60).to_bytes(8, "little") + data[8:],
    "huge_tensor": claiming_too_much,
    "pointer": lambda data: b"version https://git-lfs.github.com/spec/v1",
}


@pytest.mark.parametrize("source", [single, zipped])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named(source, damage, tmp_path):
    model, path = Model(), source(tmp_path)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(ValueError, match=path.name):
        model.load(path)
    assert not any(value.any() for value in model.values())


def test_shards_that_are_missing_or_elsewhere(tmp_path):
    folder = sharded(tmp_path)
    (tmp_path / "b").unlink()
    with pytest.raises(ValueError, match=r"'model-1\.safetensors' is missing"):
        Model().load(folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../a"}}')
    with pytest.raises(ValueError, match="outside its folder"):
        Model().load(folder)


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"a": Trap()}, tmp_path / "model.bin")
    (tmp_path / "old.pt").write_bytes(pickle.dumps(Trap()))
    np.savez(tmp_path / "objects.npz", a=np.array([Trap()]), b=np.zeros(3))
    for name in ("model.bin", "old.pt", "objects.npz"):
        with pytest.raises(ValueError, match=name):
            Model().load(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.float8_e4m3fn])
@pytest.mark.parametrize(
    "scale", ["weight_scale", "weight_scale_inv", "weight.absmax", "SCB", "scale"]
)
def test_codes_need_their_scale(dtype, scale):
    w, s = ng.variable({"F": 2}), ng.variable(())
    codes, transformer = torch.tensor([3.0, 96]).to(dtype), allocate_transformer("numpy")
    source, mapping = {"fc.weight": codes, f"fc.{scale}": 0.5}, {"fc.weight": (w, "F")}
    with pytest.raises(ValueError, match=f"codes, which mean nothing without 'fc.{scale}'"):
        load_weights(transformer, source, mapping)
    load_weights(transformer, source, mapping | {f"fc.{scale}": (s, "")})
    assert transformer.computation(w * s)().tolist() == [1.5, 48]
    load_weights(transformer, {"fc.weight": codes, f"fc2.{scale}": 1, "fc.bias_scale": 1}, mapping)


@pytest.mark.parametrize(
    ("dtype", "value", "problem"),
    [
        ("float16", np.float32(1e5), "float16 cannot hold its value 100000"),
        ("float16", np.uint16(65535), "float16 cannot hold its value 65535"),
        ("bfloat16", np.float32(3.4e38), "bfloat16 cannot hold"),
        ("float32", -1e300, "float32 cannot hold"),
        ("bool", 0.5, "bool cannot hold"),
        ("int8", 200, "int8 cannot hold"),
        ("int32", np.nan, "int32 cannot hold"),
        ("float32", 1j, "no real numbers"),
        ("float32", "1", "no real numbers"),
        ("float32", None, "no real numbers"),
        ("float32", [[1], [1, 2]], "no plain array"),
    ],
)
def test_values_that_would_not_arrive(dtype, value, problem):
    model, last = Model(), ng.variable({"F": 2}, dtype)
    for target in (last[0], ""), (last, "F"):
        stored = [value] * 2 if target[1] else value
        with pytest.raises(ValueError, match=f"last: .*{problem}"):
            model.load({**TENSORS, "last": stored}, model.mapping | {"last": target})
    assert not any(value.any() for value in model.values())


def test_rounding_infinities_and_each_part_of_a_fused_tensor_in_its_own_dtype(tmp_path):
    narrow, wide, whole = (ng.variable({"F": 2}, x) for x in ("float16", "float32", "int8"))
    transformer, mapping = allocate_transformer("numpy"), {"w": ([narrow, wide, whole], "(* F)")}
    load_weights(transformer, {"w": [-np.inf, 65510, 1e5, 0.5, -3, 4]}, mapping)
    found = [transformer.get_value(op).tolist() for op in (narrow, wide, whole)]
    assert found == [[-np.inf, 65504], [1e5, 0.5], [-3, 4]]


def test_keys_that_overlap_must_agree():
    q, k, transformer = ng.variable({"F": 3}), ng.variable({"F": 3}), allocate_transformer("numpy")
    fused, source = {"qk": ([q, k], "(* F)")}, {"qk": [1, 2, 3, 4, 5, np.nan]}
    for entry, same, other in [
        ((k, "F"), [4, 5, np.nan], [4, 5, 6]),
        ((q[1:], "F"), [2, 3], [np.nan, 3]),
        ((q[::-2], "F"), [3, 1], [1, 3]),
        (([k[0], q[0]], "*"), [4, 1], [4, 0]),
    ]:
        for mapping in (fused | {"x": entry}, {"x": entry} | fused):
            with pytest.raises(ValueError, match="tied to"):
                load_weights(transformer, source | {"x": other}, mapping)
            load_weights(transformer, source | {"x": same}, mapping)
            load_weights(transformer, source, mapping)
            with pytest.raises(ValueError, match="qk: it is not there"):
                load_weights(transformer, {"x": same}, mapping)
    assert transformer.get_value(q).tolist() == [1, 2, 3]


def test_variables_that_share_a_key_must_agree_to_be_saved(tmp_path):
    both = [ng.variable((), initial_value=k) for k in (1, 2)]
    with pytest.raises(ValueError, match="w: its variables share one tensor, but"):
        save_weights(allocate_transformer("numpy"), tmp_path / "w", {"w": (both, "")})


def test_every_dtype_is_saved_as_safetensors_reads_it(tmp_path):
    names = ["bool", "int8", "float64", "bfloat16", "uint8", "float16", "int64", "float32"]
    mapping = {f"é {x}": (ng.variable({"F": 3}, x, [1, 0, 1]), "F") for x in names}
    mapping |= {"one": (ng.variable((), None, 7), ""), "none": (ng.variable({"F": 0}), "F")}
    save_weights(allocate_transformer("numpy"), tmp_path / "w", mapping)
    found = safetensors.torch.load_file(tmp_path / "w")
    assert (found["one"].tolist(), found["none"].tolist()) == (7, [])
    for x in names:
        assert found[f"é {x}"].dtype == getattr(torch, x) and found[f"é {x}"].tolist() == [1, 0, 1]


@pytest.mark.parametrize("has_disk", [True, False])
def test_an_interrupt_brings_back_trained_weights_without_a_copy_in_memory(
    has_disk, monkeypatch, tmp_path
):
    monkeypatch.setattr(undo, "MOST_BYTES_IN_MEMORY", 1 << 18)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if has_disk else tmp_path / "absent"))
    ops = [ng.variable({"F": 1 << 16}, ("float32", "bfloat16")[k % 2]) for k in range(40)]
    transformer = allocate_transformer("cpu")
    transformer.computation([ng.assign(op, op + k) for k, op in enumerate(ops)])()
    usual = transformer.set_value

    def set_value(op, value):
        usual(op, value)
        if op is ops[-2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(transformer, "set_value", set_value)
    mapping = {str(k): (op, "F") for k, op in enumerate(ops)}
    tracemalloc.start()
    with pytest.raises(KeyboardInterrupt):
        load_weights(transformer, dict.fromkeys(mapping, np.full(1 << 16, -1, "f4")), mapping)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all((transformer.get_value(op) == k).all() for k, op in enumerate(ops))
    assert (peak < 2 << 20) == has_disk  # the weights have 7.5 MiB
