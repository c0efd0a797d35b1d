"""Finding a data set's files, and the form in which images are given."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from axgraph.extras import require
from axgraph.support.files import PathLike, expanded

Part = dict[str, dict[str, Any]]


class DataSet:
    """Files that lie in the folder `path` are used as they are. Only downloads have checksums."""

    _url: ClassVar[str]
    _checksums: ClassVar[Mapping[str, str]]  # MD5, by file

    def __init__(self, path: PathLike = ".") -> None:
        self.path = expanded(path)

    def _file(self, name: str, *other_spellings: str) -> Path:
        for spelling in (*other_spellings, name):
            if (self.path / spelling).is_file():
                return self.path / spelling
        missing = f"{self.path / name} is missing"
        pooch = require("pooch", "data", f"{missing}, and downloading it")
        try:
            pooch.retrieve(self._url + name, f"md5:{self._checksums[name]}", name, self.path)
        except (OSError, ValueError) as error:
            raise ValueError(
                f"{missing}, and {self._url}{name} could not be had: {error}"
            ) from None
        return self.path / name


def labelled(images: np.ndarray, labels: np.ndarray, classes: int, source: object) -> Part:
    """`source` is where the labels come from."""
    if len(images) != len(labels):
        raise ValueError(f"{source} has {len(labels)} labels, but there are {len(images)} images")
    if (wrong := labels[(labels < 0) | (labels >= classes)]).size:
        raise ValueError(f"{source} has the label {wrong[0]}; the last is {classes - 1}")
    axes = ("N", "C", "H", "W") if images.ndim == 4 else ("N", "H", "W")
    return {
        "image": {"data": images, "axes": axes},
        "label": {"data": labels.astype(np.int32), "axes": ("N",)},
    }
