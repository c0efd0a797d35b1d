"""Fashion-MNIST for the examples that train on it."""

import platformdirs

from axgraph.datasets import FashionMNIST

CLASSES = 10


def load_or_exit(folder=None):
    """`(images, labels)` for training and for testing. By default they are kept in a cache."""
    folder = folder or platformdirs.user_cache_path("axgraph") / "fashion-mnist"
    try:
        parts = FashionMNIST(folder).load_data()
    except (ValueError, ModuleNotFoundError) as error:
        raise SystemExit(f"error: {error}") from None
    return [(part["image"]["data"], part["label"]["data"]) for part in parts]
