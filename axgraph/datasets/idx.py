"""MNIST, and the data sets that share its IDX files."""

from __future__ import annotations

import gzip
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from axgraph.datasets.source import DataSet, Part, labelled


class MNIST(DataSet):
    """Handwritten digits, by Yann LeCun, Corinna Cortes and Christopher Burges.

    `path` is the folder of its four files, gzipped or not. Any that is missing is downloaded.
    """

    _url = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    _checksums: ClassVar[Mapping[str, str]] = {
        "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    }

    def load_data(self) -> tuple[Part, Part]:
        """`(train, test)`, each with an "image" of uint8 on N, H and W, and a "label" on N."""
        train = self._part("train")
        return train, self._part("t10k", train["image"]["data"].shape[1:])

    def _part(self, part: str, shape: tuple[int, ...] | None = None) -> Part:
        pictures, labels = (
            self._file(f"{name}.gz", name, name.replace("-idx", ".idx"))
            for name in (f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte")
        )
        images = _read(pictures, 3)
        if not images.size:
            raise ValueError(f"{pictures} holds no images")
        if shape not in (None, images.shape[1:]):
            raise ValueError(f"{pictures} has images of {images.shape[1:]}, not {shape}")
        return labelled(images, _read(labels, 1), 10, labels)


class FashionMNIST(MNIST):
    """Articles of clothing, by Han Xiao, Kashif Rasul and Roland Vollgraf; MIT licence.

    Its files are named like MNIST's, so give each its own folder.
    """

    _url = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    _checksums: ClassVar[Mapping[str, str]] = {
        "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
    }


def _read(path: Path, dimensions: int) -> np.ndarray:
    """The array of bytes in an IDX file, gzipped or not, which must have that many dimensions."""
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is unreadable, cut off or damaged: {error}") from None
    start = 4 + 4 * dimensions
    if len(data) < start:
        raise ValueError(f"{path} is cut off within its header")
    if data[:4] != bytes([0, 0, 8, dimensions]):
        raise ValueError(f"{path} is not an IDX file of bytes in {dimensions} dimensions")
    shape = np.frombuffer(data, ">u4", dimensions, 4).tolist()
    size, expected = len(data) - start, math.prod(shape)
    if size != expected:
        fault = "cut off" if size < expected else "too long"
        raise ValueError(f"{path} is {fault}: it has {size} bytes of data, not {expected}")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape).copy()
