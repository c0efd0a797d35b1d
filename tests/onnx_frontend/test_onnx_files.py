"""Files that are faulty, foreign or unsupported, and external data."""

import hashlib
import io
import os
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from onnx_helpers import assert_same, floats, imported, model_from, written

from axgraph.frontends.onnx import load

LAYER = "g (float[n, 3] x) => (float[n, 2] y) { z = MatMul(x, w)  y = Relu(z) }"
WEIGHTS = floats(3, 2)


def test_all_unsupported_operators_are_listed_at_once(tmp_path):
    text = """
    g (float[2, 2] x, bool c) => (float y) {
        a = StringSplit(x)
        b = Relu(x)
        d = local.Missing(b)
        e = local.Inner(d)
        y = If(c) <then_branch = t () => (float r) { r = MaxRoiPool(e) },
                   else_branch = f () => (float r) { r = StringSplit(e) }>
    }
    <domain: "local", opset_import: ["": 18]> Inner (x) => (y) { y = TfIdfVectorizer(x) }"""
    listed = r"MaxRoiPool, StringSplit, TfIdfVectorizer, local\.Missing$"
    with pytest.raises(ValueError, match=rf"model\.onnx.*: {listed}"):
        load(written(tmp_path, text))


def test_file_that_is_cut_off_anywhere(tmp_path):
    model = model_from(LAYER, w=WEIGHTS)
    del model.opset_import[1]
    data, path = model.SerializeToString(), tmp_path / "cut.onnx"
    for end in range(len(data)):
        path.write_bytes(data[:end])
        with pytest.raises(ValueError, match=r"cut\.onnx"):
            load(path)


def test_foreign_and_missing_files(tmp_path):
    archive, path = io.BytesIO(), tmp_path / "other.onnx"
    np.savez(archive, w=WEIGHTS)
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    tensor = onnx.numpy_helper.from_array(WEIGHTS).SerializeToString()
    for data in archive.getvalue(), pointer, tensor, b"{}", bytes(100):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"other\.onnx.*not an ONNX model"):
            load(path)
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        load(tmp_path / "absent.onnx")


def test_changed_bytes_load_or_raise_value_error(tmp_path):
    data, path = model_from(LAYER, w=WEIGHTS).SerializeToString(), tmp_path / "bent.onnx"
    chance, refusals = random.Random(0), []
    for _ in range(500):
        changed = bytearray(data)
        changed[chance.randrange(len(data))] = chance.randrange(256)
        path.write_bytes(changed)
        try:
            load(path)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 200
    assert all("bent.onnx" in message for message in refusals)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, ghost)", "Add node 'y': nothing gives the value 'ghost'"),
        ("y = Add(x, w)", r"Add node 'y': the shapes \[4, 3\], \[3, 2\] do not broadcast"),
        ("y = MatMul(w, x)", "MatMul node 'y': .* 4"),
        ("y = Relu<slope = 2.0>(x)", "Relu node 'y': the attribute 'slope' is not supported"),
        ("y = Softmax<axis = 2>(x)", "there is no dimension 2"),
        ("y, extra = Relu(x)", "only its first 1 outputs"),
        ("y = Cast<to = 8>(x)", "the element type STRING is not supported"),
        ("y = Unsqueeze(x, x)", "computed from the input 'x'"),
        ("k = NonZero(x) y = Squeeze(k)", "Squeeze node 'y': .* computed from the input 'x'"),
        ("y = Tile(x, x)", "Tile node 'y': it has 12 repeats for 2 dimensions"),
        ("y = local.Again(x)", "more than 50 deep"),
        ("z = Relu(x)", "nothing gives the value 'y'"),
    ],
)
def test_faulty_node(body, message, tmp_path):
    again = '<domain: "local", opset_import: ["local": 1]> Again (x) => (y) { y = local.Again(x) }'
    path = written(tmp_path, f"g (float[4, 3] x) => (float y) {{ {body} }} {again}", w=WEIGHTS)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_operator_set_from_the_future(tmp_path):
    with pytest.raises(ValueError, match="operator set 999"):
        load(written(tmp_path, LAYER, 999, w=WEIGHTS))


def with_external_data(folder, location, **entries):
    """A model in `folder` whose weights are said to be at `location`."""
    model = model_from(LAYER, w=WEIGHTS)
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_in_the_folder(tmp_path):
    path = with_external_data(tmp_path / "model", "parts/weights", offset=8, length=24)
    (path.parent / "parts").mkdir()
    (path.parent / "parts/weights").write_bytes(bytes(8) + WEIGHTS.tobytes())
    assert_same(imported(path)(floats(4, 3)), [np.maximum(floats(4, 3) @ WEIGHTS, 0)])


def test_external_data_in_a_download_cache(tmp_path):
    """There the model and its data are links into one folder of files."""
    stored, snapshot = with_external_data(tmp_path / "blobs", "weights"), tmp_path / "snapshot"
    (stored.parent / "0123").write_bytes(WEIGHTS.tobytes())
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(stored)
    (snapshot / "weights").symlink_to(stored.parent / "0123")
    np.testing.assert_array_equal(
        load(snapshot / "model.onnx").variables["w"].initial_value, WEIGHTS
    )


def downloaded(cache, name, content, shared):
    """A file of a repository in Hugging Face's cache, whose blob may move to the shared store."""
    digest = hashlib.sha256(content).hexdigest()
    blob, link = cache / "models--a--b/blobs" / digest, cache / "models--a--b/snapshots/0" / name
    for file in blob, link:
        file.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(content)
    link.symlink_to(os.path.relpath(blob, link.parent))
    if shared:
        assert publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash=digest, cache_dir=cache, expected_size=len(content)
        )
    return link


@pytest.mark.parametrize("model_is_shared", [False, True])
@pytest.mark.parametrize("data_is_shared", [False, True])
def test_external_data_in_the_store_of_all_repositories(model_is_shared, data_is_shared, tmp_path):
    content, cache = with_external_data(tmp_path, "weights").read_bytes(), tmp_path / "hub"
    path = downloaded(cache, "onnx/model.onnx", content, model_is_shared)
    data = downloaded(cache, "onnx/weights", WEIGHTS.tobytes(), data_is_shared)
    np.testing.assert_array_equal(load(path).variables["w"].initial_value, WEIGHTS)

    blob = data.parent / data.readlink()
    for outside in tmp_path / "other", cache / "other", cache / "models--c--d/blobs/other":
        outside.parent.mkdir(parents=True, exist_ok=True)
        outside.write_bytes(WEIGHTS.tobytes())
        blob.unlink()
        blob.symlink_to(outside)
        with pytest.raises(ValueError, match="outside the model's folder"):
            load(path)


def test_external_data_elsewhere_is_not_read(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "model_weights"
    outside.write_bytes(WEIGHTS.tobytes())
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in outside, "../model_weights", "link", "up/model_weights":
        with pytest.raises(ValueError, match="outside the model's folder"):
            load(with_external_data(folder, location))


def test_external_data_that_is_missing_or_short(tmp_path):
    with pytest.raises(ValueError, match="'weights', is missing"):
        load(with_external_data(tmp_path, "weights"))
    (tmp_path / "weights").write_bytes(WEIGHTS.tobytes())
    for entries in {"offset": 1}, {"offset": -4}, {"length": 20}:
        with pytest.raises(ValueError, match="cut off"):
            load(with_external_data(tmp_path, "weights", **entries))


def test_missing_extra_gives_the_command():
    script = "import sys; sys.modules['onnx'] = None; import axgraph.frontends.onnx"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[onnx]"' in result.stderr
