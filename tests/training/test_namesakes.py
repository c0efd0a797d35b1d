"""Tensors that share a name are loaded into the right layer, or the load is refused."""

import gc
from pathlib import Path

import numpy as np
import pytest
from programs import Program

pytestmark = pytest.mark.filterwarnings("error")

STORED = Path(__file__).parent / "stored"
TWINS = "a = dense(); b = dense(); "
TOWERS = "a = tower(); b = tower(); "
LOOP = "o = {}; m = {}; for k in %r: m[k] = tower(), ; a, b = m['a'][0], m['b'][0]; "
CALLS = "for k in %r: o[k] = m[k][0](%s); "


def looped(made, called, results, argument="x"):
    return LOOP % made + CALLS % (called, argument) + f"y = {results}"


@pytest.fixture(params=["model.safetensors", "model.npz"])
def path(request, tmp_path):
    return tmp_path / request.param


LOADED = {
    "the same": (TWINS + "y = b(a(x))",) * 2,
    "the same loop": (looped("ab", "ab", "o['a'] + o['b']"),) * 2,
    "lines added": (
        TWINS + "y = b(a(x))",
        "unused = dense(); unused(z); ; " + TWINS + "y = b(a(x))",
    ),
    "rewritten": (TWINS + "y = b(a(x))", "b, a = (dense() for _ in 'ba'); h = a(x); y = b(h)"),
    "one line edited": (
        "a = dense(); b = dense(); y = a(x) - b(x)",
        "a = dense(activation=ng.relu); b = dense(); y = a(x) - b(x)",
    ),
    "made in another order": (TWINS + "y = b(a(x))", "b = dense(); a = dense(); y = b(a(x))"),
    "called in another order": (
        TOWERS + "p = a(x); q = b(x); y = p - q",
        TOWERS + "q = b(x); p = a(x); y = p - q",
    ),
    "both in another order": (
        "a = tower(); p = a(x); b = tower(); q = b(z); y = [p, q]",
        "b = tower(); q = b(z); a = tower(); p = a(x); y = [q, p]",
    ),
    "results in another order": (
        TWINS + "p = a(x); q = b(x); y = [p, q]",
        TWINS + "p = a(x); q = b(x); y = [q, p]",
    ),
    "one name twice": (
        "a = dense(name='fc'); b = dense(name='fc'); p = a(x); q = b(x); y = p * q",
        "a = dense(name='fc'); b = dense(name='fc'); q = b(x); p = a(x); y = p * q",
    ),
    "called in one line": (TOWERS + "y = a(x) + b(x)", TOWERS + "y = b(x) + a(x)"),
    "bare variables": tuple(
        "".join(f"{k} = ng.variable([F], initial_value=np.random.rand(3)); " for k in order)
        + "y = x * a + b"
        for order in ("ab", "ba")
    ),
    "other shapes": (
        "a = nn.Affine(nout=2); b = nn.Affine(nout=5); p = a(x); q = b(x); y = [p, q]",
        "a = nn.Affine(nout=2); b = nn.Affine(nout=5); q = b(x); p = a(x); y = [p, q]",
    ),
}

REFUSED = {
    "another chain": (TWINS + "y = b(a(x))", TWINS + "y = a(b(x))"),
    "by making": tuple(looped("ab", k, "sum(o.values())") for k in ("ab", "ba")),
    "by operand": tuple(looped(k, k, "o['a'] - o['b']") for k in ("ab", "ba")),
    "by factor": tuple(looped(k, k, "o['a'] + 2 * o['b']") for k in ("ab", "ba")),
    "by result": tuple(looped(k, k, "[o['a'], o['b']]") for k in ("ab", "ba")),
    "by key": tuple(looped(k, k, "o") for k in ("ab", "ba")),
    "by input": tuple(
        looped(k, k, "sum(o.values())", "x if k == 'a' else z") for k in ("ab", "ba")
    ),
    "bare": tuple(
        f"v = {{k: ng.variable([F], initial_value=np.random.rand(3)) for k in {order!r}}}; "
        "a, b = v['a'], v['b']; y = x * a + b"
        for order in ("ab", "ba")
    ),
}


@pytest.mark.parametrize("case", LOADED)
def test_each_layer_gets_its_own_weights(path, case):
    first, second = LOADED[case]
    saved, loaded = Program(first).save(path), Program(second, file="elsewhere/run.py")
    assert loaded.weights("a", "b") != saved.weights("a", "b")
    assert loaded.load(path).weights("a", "b") == saved.weights("a", "b")


@pytest.mark.parametrize("case", REFUSED)
def test_a_doubtful_order_is_refused_until_one_is_chosen(path, case):
    first, second = REFUSED[case]
    saved, loaded = Program(first).save(path), Program(second)
    before = loaded.weights("a", "b")
    with pytest.raises(
        ValueError, match=r"(?s)model\..*ambiguous.*train.py:\d+, may be '.*' or '.*name="
    ):
        loaded.load(path)
    assert loaded.weights("a", "b") == before
    assert loaded.load(path, if_ambiguous="first").weights("b", "a") == saved.weights("a", "b")


def test_the_graph_is_recorded_after_its_computation_is_gone(tmp_path):
    saved, loaded = map(Program, REFUSED["by operand"])
    saved.computations.clear()
    gc.collect()
    saved.save(tmp_path / "run")
    with pytest.raises(ValueError, match="ambiguous"):
        loaded.load(tmp_path / "run")


def test_optimizer_state_follows_its_variable(tmp_path):
    path, step = tmp_path / "run", "y = Adam(0.1)(ng.sum(ng.square(p - 2 * q), out_axes=()))"
    saved = Program(TWINS + "p = a(x); q = b(x); " + step)
    saved.computations[0](1)
    saved.save(path)
    loaded = Program(TWINS + "q = b(x); p = a(x); " + step).load(path)
    for program in saved, loaded:
        program.computations[0](2)
    assert loaded.weights("a", "b") == saved.weights("a", "b")


@pytest.mark.parametrize("part", ["a", "b"])
def test_half_of_an_autoencoder_is_loaded_for_inference(path, part):
    encode, decode = "a = tower(); p = a(x); ", "b = tower(); q = b(p); "
    saved = Program(encode + decode + "y = Adam()(ng.squared_L2(q - x))").save(path)
    loaded = Program(encode + "y = p" if part == "a" else "p = x; " + decode + "y = q")
    assert loaded.load(path, only=loaded[part]).weights(part) == saved.weights(part)


@pytest.mark.parametrize("argument", ["x", "ng.placeholder([N, F])"])
def test_another_script_loads_a_network_without_its_target(tmp_path, argument):
    step = "y = Adam()(ng.squared_L2(a(x) - b(z)), subgraph=a)"
    saved = Program(TOWERS + step).save(path := tmp_path / "run")
    loaded = Program(f"policy = tower(); y = policy({argument})")
    assert loaded.load(path, only=loaded["policy"]).weights("policy") == saved.weights("a")


def test_a_graph_for_inference_loads_that_for_training(tmp_path):
    model = "a = nn.Sequential([dense(), *(nn.ResidualModule(tower()) for _ in range(4))]); "
    saved = Program(model + "y = Adam()(ng.squared_L2(a(x)))").save(path := tmp_path / "run")
    loaded = Program(model + "with nn.Layer.inference_mode_on(): y = a(z)")
    assert loaded.load(path, only=loaded["a"]).weights("a") == saved.weights("a")


CELLS = "a = dense(name='fc'); y = a(x)", "a = tower(); y = Adam()(ng.squared_L2(a(x)))"


@pytest.mark.parametrize("cell", CELLS)
def test_a_file_from_a_cell_that_ran_twice_gives_its_newer_layer(tmp_path, cell):
    saved = Program(cell, cell).save(path := tmp_path / "run")
    for partial, is_chosen in (False, False), (False, True), (True, False):
        loaded = Program(cell)
        loaded.load(path, partial=partial, only=loaded["a"] if is_chosen else None)
        assert loaded.weights("a") == saved.weights("a")
    with pytest.raises(ValueError, match="if_ambiguous must be"):
        loaded.load(path, if_ambiguous=True)


@pytest.mark.parametrize("cell", CELLS)
def test_a_cell_that_ran_twice_loads_into_the_layer_that_is_asked_for(tmp_path, cell):
    saved, loaded = Program(cell).save(path := tmp_path / "run"), Program(cell, cell)
    assert Program(cell, cell).load(path).weights("a") == saved.weights("a")
    assert loaded.load(path, only=loaded["a"]).weights("a") == saved.weights("a")


def test_a_cell_that_ran_again_makes_its_layer_the_newest(path):
    cells = "a = dense(); p = a(x); ", "b = dense(); q = b(x); "
    saved = Program(cells[0] + cells[1] + cells[0] + "y = p + q").save(path)
    loaded = Program(cells[0] + cells[1] + "y = p + q").load(path)
    assert loaded.weights("a", "b") == saved.weights("a", "b")


def test_a_layer_may_be_inserted(tmp_path):
    start, end = "a = dense(); h = a(x); ", "b = dense(); y = b(h)"
    saved = Program(start + end).save(path := tmp_path / "run")
    loaded = Program(start + "c = dense(); h = c(h); " + end)
    before = loaded.weights("c")
    with pytest.warns(UserWarning, match="W#2: not in the file"):
        loaded.load(path, partial=True)
    assert loaded.weights("a", "b", "c") == saved.weights("a", "b") + before


def test_saver_finds_a_member_of_an_ensemble_by_its_name(tmp_path):
    program = Program(looped("ab", "ab", "o['a'] + o['b']")).save(path := tmp_path / "w.npz")
    before = program.weights("b")
    for op in program["b"].variables.values():
        program.transformer.set_value(op, 0)
    program.names["y"] = program["o"]["b"]
    assert program.load(path).weights("b") == before


OLD = TOWERS + "y = Adam(0.1)(ng.squared_L2(ng.stop_gradient(b(z)) - a(x)))"


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_files_without_traits_load_by_key(suffix):
    """They hold `Program(OLD)` as it was made after `np.random.seed(7)`, and never change."""
    np.random.seed(7)
    saved, loaded = Program(OLD), Program(OLD)
    assert loaded.weights("a", "b") != saved.weights("a", "b")
    loaded.load(STORED / f"version_1_twins{suffix}")
    assert loaded.weights("a", "b") == saved.weights("a", "b")
