"""The older helpers for the folders of data sets."""

from axgraph.ngraph.paths import get_data_cache_or_nothing, valid_path_append

__all__ = ["get_data_cache_or_nothing", "valid_path_append"]
