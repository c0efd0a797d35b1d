"""Two speech models, which predict their output's length, beside ONNX Runtime.

Piper runs with its noise off. Kokoro takes the phase of every bin of a spectrum, silent ones too,
so rounding decides much of its waveform. It is therefore compared twice: up to that spectrum, and
from the phases that ONNX Runtime found.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, load, save
from onnx_models import latency, timed

from axgraph.frontends import onnx
from axgraph.transformers import allocate_transformer

RANDOM = np.random.default_rng(0)
SPECTRUM, PHASES = (f"/decoder/decoder/generator/{node}_output_0" for node in ("Sqrt", "Where_1"))


def compare(title, path, feeds, tolerance, checked=0):
    """`tolerance` is a share of the largest value of the output at `checked`."""
    model, session = onnx.load(path), onnxruntime.InferenceSession(path)
    run = allocate_transformer("cpu").computation(
        list(model.outputs.values()), *model.inputs.values()
    )
    values = [feeds[name] for name in model.inputs]
    (found, first), expected = timed(run, *values), session.run(None, feeds)
    error = np.abs(found[checked] - expected[checked]).max() / np.abs(expected[checked]).max()
    ours, theirs = latency(lambda: run(*values), 7), latency(lambda: session.run(None, feeds), 7)
    print(
        f"{title:22} {found[0].size} samples, first call {first:.1f} s, then {ours * 1e3:.0f} ms "
        f"to {theirs * 1e3:.0f} ms, {theirs / ours:.2f}×; difference {error:.0e}",
        flush=True,
    )
    if not error <= tolerance:
        sys.exit(f"that is more than {tolerance}")
    return expected


def piper():
    path = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    ids, scales = RANDOM.integers(10, 100, (1, 60)), np.float32([0, 1, 0])
    compare("Piper", path, {"input": ids, "input_lengths": np.array([60]), "scales": scales}, 1e-3)


def kokoro(path):
    model = load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    style = RANDOM.standard_normal((1, 256), np.float32) / 10
    feeds = {
        "input_ids": RANDOM.integers(40, 100, (1, 12)),
        "style": style,
        "speed": np.float32([1]),
    }
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, (SPECTRUM, PHASES)))
    save(model, path)
    *_, phases = compare("Kokoro, its spectrum", path, feeds, 1e-2, checked=1)
    for node in model.graph.node:
        node.input[:] = ["phases" if name == PHASES else name for name in node.input]
    model.graph.input.append(
        helper.make_tensor_value_info("phases", TensorProto.FLOAT, [1, 11, "frames"])
    )
    del model.graph.output[1:]
    save(model, path)
    compare("Kokoro, phases fed", path, feeds | {"phases": phases}, 1e-2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AXGRAPH_CACHE_DIR"] = folder
        piper()
        kokoro(Path(folder, "kokoro.onnx"))
