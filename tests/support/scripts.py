"""Running code that behaves like a script, within the tests' own process."""

import contextlib
import io
import os
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import axgraph.transformers as ngt
from axgraph.nn import ax

PYTHON = [*os.environ.get("AXGRAPH_TEST_EMULATOR", "").split(), sys.executable]
EXAMPLES = Path(__file__).parents[2] / "examples"


@contextlib.contextmanager
def process_settings_kept():
    """Unset the shared axes' lengths; later restore them, the factory and NumPy's generator."""
    factory, generator = ngt.get_transformer_factory(), np.random.get_state()
    lengths = {axis: axis.length for axis in (ax.N, ax.REC, ax.Y)}
    for axis in lengths:
        axis.length = None
    try:
        yield
    finally:
        ngt.set_transformer_factory(factory)
        np.random.set_state(generator)
        for axis, length in lengths.items():
            axis.length = length


def without_warnings():
    """A context in which axgraph's warnings, `AxisWarning` among them, are errors."""
    return warnings.catch_warnings(action="error", category=UserWarning)


def run_example(name, *args):
    """The lines that `examples/<name>.py` prints, given these command-line arguments."""
    path, printed = str(EXAMPLES / f"{name}.py"), io.StringIO()
    argv, search_path = [path, *map(str, args)], [str(EXAMPLES), *sys.path]
    with (
        process_settings_kept(),
        without_warnings(),
        mock.patch.multiple(sys, argv=argv, path=search_path),
        contextlib.redirect_stdout(printed),
    ):
        runpy.run_path(path, run_name="__main__")
    return printed.getvalue().splitlines()


def idx_bytes(array):
    """An array of bytes as an IDX file."""
    sizes = b"".join(length.to_bytes(4, "big") for length in array.shape)
    return bytes([0, 0, 8, array.ndim]) + sizes + array.astype(np.uint8).tobytes()


def write_idx_files(folder, train=200, test=50, side=28):
    """Noisy images in which a bright row gives the class away, as MNIST's four files."""
    rng, written = np.random.default_rng(0), []
    for part, count in ("train", train), ("t10k", test):
        labels = rng.integers(10, size=count)
        images = rng.integers(64, size=(count, side, side))
        images[np.arange(count), labels * (side // 10)] = 255
        (folder / f"{part}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
        written.append((images, labels))
    return written
