"""The older helpers for the folders of data sets."""

from __future__ import annotations

import os

from axgraph.support.files import PathLike


def get_data_cache_or_nothing(subdir: PathLike = "") -> str:
    """`subdir` under the folder that NGRAPH_DATA_CACHE_DIR names; "" if that is not set."""
    root = os.environ.get("NGRAPH_DATA_CACHE_DIR")
    return os.path.join(root, subdir) if root else ""


def valid_path_append(path: PathLike, *names: PathLike) -> str | list[str]:
    """Make the folder `path`. Returns it, the path of one name in it, or a list for several."""
    folder = os.path.expanduser(path)
    os.makedirs(folder or ".", exist_ok=True)
    paths = [os.path.join(folder, name) for name in names] or [folder]
    return paths if len(paths) > 1 else paths[0]
