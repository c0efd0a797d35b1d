import gc
import logging
import os
import shutil
import signal
import tempfile
from functools import partial

import pytest

import axgraph as ng
from axgraph.compiler import cache
from axgraph.schedule import costs
from axgraph.target import Target

pytest_plugins = ["axgraph.testing.pytest_plugin"]


def pytest_configure(config):
    """Start from an empty kernel cache, which workers and child processes inherit."""
    config.addinivalue_line("markers", "fixed_point: under flex, the test runs in fixed point")
    config.addinivalue_line("markers", "slow: a long sweep or job, which `make test-slow` runs")
    os.environ.setdefault("PYTHONWARNINGS", "error::UserWarning:__main__")  # for scripts
    os.environ.setdefault("AXGRAPH_VERIFY", "1")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    if "AXGRAPH_CACHE_DIR" not in os.environ:
        folder = os.environ["AXGRAPH_CACHE_DIR"] = tempfile.mkdtemp(prefix="axgraph-tests-")
        config.add_cleanup(partial(shutil.rmtree, folder, ignore_errors=True))


def pytest_collection_finish():
    """The collector would otherwise walk all of PyTorch and `transformers` again and again."""
    gc.freeze()
    logging.getLogger("torch.__trace").disabled = True  # pytest would keep Dynamo's whole trace


@pytest.fixture(autouse=True, scope="module")
def survivors_frozen():
    """Compiled code and PyTorch's captures stay, and would make each later collection slower."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def fixed_point_if_marked(request):
    """Fixed point holds small whole numbers exactly, where Autoflex saturates at each jump."""
    if (
        request.node.get_closest_marker("fixed_point")
        and "transformer_factory" in request.fixturenames
    ):
        factory = request.getfixturevalue("transformer_factory")
        if ng.testing.is_flex_factory(factory):
            factory.options["fixed_point"] = True


@pytest.fixture(autouse=True)
def artifacts_of_its_own(request, monkeypatch):
    """A test may patch the compiler, so it must not be given what another test has compiled."""
    identity = cache._identity
    monkeypatch.setattr(cache, "_identity", lambda *args: request.node.nodeid + identity(*args))


@pytest.fixture
def eagerly(monkeypatch):
    """Tile the smallest plans too."""
    monkeypatch.setattr(Target, "worth_tiling", 1e-9)
    monkeypatch.setattr(Target, "smallest_launch", 0)
    for name in ("_LEAST_BALANCE", "_TERMS_A_PARTIAL", "_ROWS_IN_A_LOOP", "_ROWS_A_FETCH"):
        monkeypatch.setattr(costs, name, 0)


@pytest.fixture
def exact_factory(transformer_factory):
    """Each chosen transformer that keeps floats as they are."""
    if ng.testing.is_flex_factory(transformer_factory):
        pytest.skip("flex quantises the floats whose last bits this test is about")
    return transformer_factory
