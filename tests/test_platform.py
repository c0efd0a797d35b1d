"""What depends on the operating system or the processor, with none of the extras."""

import _thread
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from scripts import PYTHON

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam
from axgraph.training import load_checkpoint, load_weights, save_checkpoint, save_weights
from axgraph.transformers import allocate_transformer

ROOT = Path(__file__).parents[1]


def run_python(*arguments, **options):
    return subprocess.check_output([*PYTHON, *arguments], text=True, **options)


def test_the_readmes_program_fills_the_kernel_cache_and_then_reads_it(tmp_path):
    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    (tmp_path / "program.py").write_text(program, "utf-8")
    cache, listings = tmp_path / "caché", []
    for _ in range(2):
        run_python("program.py", cwd=tmp_path, env={**os.environ, "AXGRAPH_CACHE_DIR": str(cache)})
        listings.append({path.name: path.read_bytes() for path in cache.iterdir()})
    assert listings[0] and listings[0] == listings[1]


@pytest.mark.slow
def test_the_first_example_learns_and_resumes(tmp_path):
    script = [ROOT / "examples" / "digits_mlp.py", "-r", "0", "-s", "run.ckpt", "--no_progress_bar"]
    for epochs in "14":
        printed = run_python(*script, "-e", epochs, cwd=tmp_path)
    assert float(printed.split()[-1]) > 0.85


def test_threads_share_a_convolution_and_a_recurrence():
    x = ng.placeholder({"N": None, "C": 16, "H": 12, "W": 12})
    features = ng.relu(nn.Convolution((3, 3, 32), padding=1)(x))
    rows = ng.rename(ng.mean(features, "W"), {"H": "REC"})
    loss = ng.mean(ng.square(nn.LSTM(24)(rows)), out_axes=())
    update, values = Adam(1e-2)(loss), np.random.default_rng(0).standard_normal((24, 16, 12, 12))
    ours = allocate_transformer("cpu", threads=3).computation([loss, update], x)
    theirs = allocate_transformer("numpy").computation([loss, update], x)
    for _ in range(3):
        np.testing.assert_allclose(ours(values)[0], theirs(values)[0], rtol=1e-3)
    assert "tiles" in ours.explain()


def test_a_kernel_whose_frame_spans_several_pages():
    """Windows grows a stack one page at a time, and only if the code touches them in order."""
    x = ng.placeholder({"i": 300, "j": 700}, np.float64)
    terms = [ng.cos(x * k) for k in range(1, 31)]
    first = sum(terms)
    results = [first, sum(term * first for term in terms)]
    values = np.random.default_rng(0).random((300, 700))
    found = allocate_transformer("cpu", threads=2).computation(results, x)(values)
    total = sum(np.cos(values * k) for k in range(1, 31))
    np.testing.assert_allclose(found, [total, total**2], atol=1e-10)


def test_ctrl_c_ends_an_endless_loop_and_changes_nothing():
    count = ng.variable((), initial_value=0)
    limit = ng.placeholder(())
    last = ng.while_loop(lambda x: x < limit, lambda x: ng.minimum(x + 1, 9), count)
    transformer = allocate_transformer("cpu")
    call = transformer.computation(ng.assign(count, last), limit)
    call(3)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        call(10)
    assert transformer.get_value(count) == 3


def test_a_gradient_through_an_open_loop():
    x = ng.placeholder(())
    y = ng.while_loop(lambda y: y < 100, lambda y: y * 2, x, max_steps=10**6)
    assert allocate_transformer("cpu").computation(ng.deriv(y, x), x)(3) == 64


def test_a_file_is_replaced_after_it_was_loaded_and_while_another_reads_it(tmp_path):
    w, transformer = ng.variable({"F": 3}, initial_value=1, name="w"), allocate_transformer("cpu")
    double, mapping = transformer.computation(ng.assign(w, w * 2)), {"w": (w, "F")}
    for save, load, extra in (
        (save_checkpoint, load_checkpoint, ()),
        (save_weights, load_weights, [mapping]),
    ):
        path = tmp_path / f"{save.__name__} é.safetensors"
        save(transformer, path, *extra)
        load(transformer, path, *extra)
        double()
        expected = transformer.get_value(w)
        with open(path, "rb") as reader:
            threading.Timer(0.1, reader.close).start()
            save(transformer, path, *extra)
        double()
        load(transformer, path, *extra)
        np.testing.assert_array_equal(transformer.get_value(w), expected)
    assert len(list(tmp_path.iterdir())) == 2
