import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from scripts import idx_bytes, write_idx_files

from axgraph.datasets import MNIST, FashionMNIST

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def load(folder, kind=MNIST):
    return [(part["image"]["data"], part["label"]["data"]) for part in kind(folder).load_data()]


def zip_all(folder):
    for path in list(folder.iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


@pytest.mark.parametrize("zipped", [False, True])
def test_files_are_read(tmp_path, zipped):
    written = write_idx_files(tmp_path, side=10)
    if zipped:
        zip_all(tmp_path)
    np.testing.assert_equal(load(tmp_path), written)
    assert [x["axes"] for x in MNIST(tmp_path).load_data()[1].values()] == [("N", "H", "W"), ("N",)]


@pytest.mark.parametrize(
    ("name", "change", "problem"),
    [
        (IMAGES, lambda data: data[:-1], "cut off"),
        (IMAGES, lambda data: data[:9], "cut off"),
        (IMAGES, lambda data: data + b"0", "too long"),
        (IMAGES, lambda data: gzip.compress(data)[:-30], "cut off"),
        (IMAGES, lambda data: b"<html>Not found</html>", "not an IDX file"),
        (IMAGES, lambda data: idx_bytes(np.zeros(200)), "not an IDX file"),
        (IMAGES, lambda data: idx_bytes(np.zeros((0, 10, 10))), "no images"),
        (LABELS, lambda data: idx_bytes(np.zeros(7)), "7 labels"),
        (LABELS, lambda data: idx_bytes(np.full(200, 10)), "label 10"),
        ("t10k-images-idx3-ubyte", lambda data: idx_bytes(np.zeros((50, 3, 3))), "images of"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, change, problem):
    write_idx_files(tmp_path, side=10)
    path = tmp_path / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{name}.*{problem}"):
        load(tmp_path)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder of four files that a local server offers in place of the real ones."""
    folder = tmp_path / "served"
    folder.mkdir()
    write_idx_files(folder, side=10)
    zip_all(folder)
    sums = {p.name: hashlib.md5(p.read_bytes()).hexdigest() for p in folder.iterdir()}
    assert sums.keys() == MNIST._checksums.keys() == FashionMNIST._checksums.keys()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        monkeypatch.setattr(FashionMNIST, "_url", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(FashionMNIST, "_checksums", sums)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield folder
        server.shutdown()
        thread.join()


def test_only_missing_files_are_downloaded(served, tmp_path):
    expected = load(served)
    np.testing.assert_equal(load(tmp_path / "new", FashionMNIST), expected)
    (served / f"{LABELS}.gz").unlink()
    (tmp_path / "new" / f"{IMAGES}.gz").unlink()
    np.testing.assert_equal(load(tmp_path / "new", FashionMNIST), expected)


@pytest.mark.parametrize("problem", ["MD5 hash", "404"])
def test_a_bad_download_is_named_and_not_kept(served, tmp_path, problem):
    path = served / f"{LABELS}.gz"
    if problem == "404":
        path.unlink()
    else:
        path.write_bytes(gzip.compress(idx_bytes(np.zeros(200))))
    with pytest.raises(ValueError, match=f"{LABELS}.gz.*{problem}"):
        load(tmp_path / "new", FashionMNIST)
    assert [path.name for path in (tmp_path / "new").iterdir()] == [f"{IMAGES}.gz"]
