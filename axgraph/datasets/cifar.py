"""CIFAR-10 and CIFAR-100, from their archives of pickles."""

from __future__ import annotations

import codecs
import io
import pickle
import tarfile
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, ClassVar

import numpy as np

from axgraph.datasets.source import DataSet, Part, labelled

_IMAGE = (3, 32, 32)


class _Record:
    """Stands in for NumPy's objects, and keeps what the pickle says of them."""

    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how Python 3 spells bytes in old protocols
            return lambda text, _: codecs.latin_1_encode(text)[0]
        is_numpys = module.partition(".")[0] == "numpy"
        if is_numpys and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"):
            return type(name, (_Record,), {})
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not run")


def _array(x: Any) -> np.ndarray:
    if isinstance(x, list):
        return np.array([_array(item) if isinstance(item, _Record) else item for item in x])
    if type(x).__name__ == "scalar":
        (dtype, data), shape, is_fortran = x.args, (), False
    elif x.state is None:
        (data, dtype, shape), is_fortran = x.args[:3], x.args[3] == "F"
    else:
        shape, dtype, is_fortran, data = x.state[-4:]
    order, code = (_text(part) for part in (dtype.state[1], dtype.args[0]))
    return np.frombuffer(data, order + code).reshape(shape, order="F" if is_fortran else "C")


def _text(x: bytes | str) -> str:
    return x.decode() if isinstance(x, bytes) else x


class CIFAR10(DataSet):
    """Small colour images in ten classes, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton.

    `path` is the folder of its Python archive, packed or unpacked, which is downloaded if missing.
    The pickles in it are read without running any code, and nothing is unpacked.
    """

    _url = "https://www.cs.toronto.edu/~kriz/"
    _checksums: ClassVar[Mapping[str, str]] = {
        "cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"
    }
    _folder, _labels, _classes = "cifar-10-batches-py", "labels", 10
    _batches: tuple[str, ...] = (*(f"data_batch_{k}" for k in range(1, 6)), "test_batch")

    def load_data(self) -> tuple[Part, Part]:
        """`(train, test)`, each with an "image" of uint8 on N, C, H and W, and a "label" on N."""
        *train, test = (self._batch(*entry) for entry in self._files())
        joined = {
            key: {**entry, "data": np.concatenate([part[key]["data"] for part in train])}
            for key, entry in test.items()
        }
        return joined, test

    def _files(self) -> list[tuple[object, bytes]]:
        paths = [self.path / self._folder / name for name in self._batches]
        if all(path.is_file() for path in paths):
            return [(path, path.read_bytes()) for path in paths]
        path, found = self._file(*self._checksums), {}
        try:
            with tarfile.open(path) as archive:
                for member in archive:
                    name = PurePosixPath(member.name).name
                    if name in self._batches and member.isfile():
                        found[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
                # The compression's checksum lies beyond the last member, where tarfile stops.
                while archive.fileobj.read(1 << 20):
                    pass
        except Exception as error:  # each kind of compression has errors of its own
            raise ValueError(f"{path} is unreadable, cut off or damaged: {error}") from None
        if missing := [name for name in self._batches if name not in found]:
            raise ValueError(f"{path} has no file {missing[0]}")
        return [(f"{path}, in {name},", found[name]) for name in self._batches]

    def _batch(self, source: object, data: bytes) -> Part:
        try:
            entries = _Unpickler(io.BytesIO(data), encoding="bytes").load()
            entries = {_text(key): value for key, value in entries.items()}
            images, labels = _array(entries["data"]), _array(entries[self._labels])
            if images.dtype != np.uint8 or labels.dtype.kind not in "iu" or labels.ndim != 1:
                raise ValueError("its pixels must be bytes, and its labels whole numbers")
            images = images.reshape(len(images), *_IMAGE).copy()
        except Exception as error:  # a damaged pickle may raise anything
            raise ValueError(f"{source} is no batch of CIFAR: {error!r}") from None
        return labelled(images, labels, self._classes, source)


class CIFAR100(CIFAR10):
    """As `CIFAR10`, with the hundred fine labels."""

    _checksums: ClassVar[Mapping[str, str]] = {
        "cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"
    }
    _folder, _labels, _classes = "cifar-100-python", "fine_labels", 100
    _batches = ("train", "test")
