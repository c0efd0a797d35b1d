"""Linear algebra, Fourier transforms and custom ops."""

from random_steps.arithmetic import scaled
from random_steps.table import FULL_FLOATS, step

# {0} is a matrix on the axes {1}, {2} a vector on the first of those, and {3} a new axis. Squares
# do not depend on the signs of vectors, which are arbitrary.
_OF_ANY_MATRIX = [
    "ng.linalg.solve({0}, {2}, {1})",
    "ng.linalg.solve_triangular({0}, {2}, {1})",
    "ng.linalg.solve_triangular({0}, {2}, {1}, lower=False)",
    "ng.linalg.lstsq({0}, {2}, {1})",
    "ng.sin(ng.linalg.trace({0}, {1}))",
    "ng.linalg.inv({0}, {1})",
    "ng.sin(ng.multiply(*ng.linalg.slogdet({0}, {1})))",
    "ng.linalg.expm(ng.sin({0}), {1})",
    "ng.square(ng.linalg.qr({0}, {1}, {3})[0])",
    "ng.softsign(ng.square(ng.linalg.qr({0}, {1}, {3})[1]))",
    "ng.square(ng.linalg.svd({0}, {1}, {3})[0])",
    "ng.sin(ng.linalg.svd({0}, {1}, {3})[1])",
]
_OF_A_SYMMETRIC_MATRIX = [
    "ng.linalg.cholesky({0}, {1})",
    "ng.linalg.sqrtm({0}, {1})",
    "ng.sin(ng.linalg.eigh({0}, {1}, {3})[0])",
    "ng.square(ng.linalg.eigh({0}, {1}, {3})[1])",
]


@step(1.5, FULL_FLOATS)
def linear_algebra(p, x):
    """The matrix is near diag(2, 3, …), so it is well conditioned and its eigenvalues lie apart."""
    options = [axis for axis in p.nameable(x) if axis.length * x.axes.size <= p.most]
    if not options:
        return None
    i, template = p.pick(options), p.pick(_OF_ANY_MATRIX + _OF_A_SYMMETRIC_MATRIX)
    other = p.call("rename", x, {i.name: p.new_name()})
    (j,) = other.axes - x.axes
    mixed = "{0} * {1}" if template in _OF_A_SYMMETRIC_MATRIX else "{0} - 2 * {1}"
    small = p.let(f"ng.sin({mixed}) / ng.tensor_size({{0}}, over={{2}}) / 3", x, other, i)
    matrix = p.let("{0} + ng.eye({1}, {2}) * (2 + ng.arange({1}))", small, i, j)
    found = p.let(template, matrix, (i, j), x, p.new_axis(None))
    if p.agree(found, matrix) and (found.axes | matrix.axes).size <= p.most and p.chance(0.5):
        return p.let("{} + ng.sin({})", found, matrix)
    return found


@step(1.5, FULL_FLOATS)
def fourier(p, x):
    axes, name = p.several(x.axes)[:2], p.pick(["fft", "ifft", "rfft", "irfft"])
    operand = x if name == "rfft" else (x, p.cast(p.like(x), x.dtype))
    if name == "irfft":
        return p.call("fft.irfft", operand, axes, p.random.randint(1, 9))
    real, imaginary = p.call(f"fft.{name}", operand, axes)
    found = p.pick([real, imaginary, p.let("{} - {}", real, imaginary)])
    return found if name == "ifft" else scaled(p, found, axes[0].length * axes[-1].length)


@step(1.5, FULL_FLOATS)
def custom(p, x):
    options = [axis for axis in p.nameable(x) if axis.name.isidentifier()]
    if not options:
        return None
    name, compiled = p.pick(options).name, p.chance(0.08)  # compiling is slow
    if p.chance(0.3):
        template = "ng.custom_op({}, compile={})(extremes)(ng.stop_gradient({}))"
        return p.let("ng.stop_gradient({} + {})", *p.let(template, f"({name})->(),()", compiled, x))
    op = p.let("ng.custom_op({}, compile={})(smooth)", f"({name}),()->({name})", compiled)
    return p.let("smoothed({}, {}, {})", op, x, name)


# {0} is a tensor, and {1} one of its axes.
_ALONG_A_GRID = [
    "{0} * ng.linspace({1}, -1, 2)",
    "{0} + ng.fft.fftfreq({1})",
    "ng.fft.fftshift({0}, {1})",
    "ng.diff(ng.pad({0}, {{{1}: (1, 0)}}), {1})",
    "ng.interp(ng.sin({0}), ng.arange({1}) - 1.25, ng.cos({0}), {1})",
    "ng.einsum('..., ... -> ...', {0}, ng.cos({0}))",
    "ng.grad(lambda x: ng.sum(ng.sin(x) * ng.cos({0}), out_axes=()))({0})",
]


@step(1.5, FULL_FLOATS)
def grids(p, x):
    return p.let(p.pick(_ALONG_A_GRID), x, p.pick(x.axes))


@step(0.7, FULL_FLOATS)
def sparse_product(p, x):
    options = [axis for axis in p.nameable(x) if axis.length and not p.is_fed(axis)]
    if not options:
        return None
    axis, rows, seed = p.pick(options), p.random.randint(1, 5), p.random.randint(0, 99)
    if x.axes.size // axis.length * rows > p.most:
        return None
    matrix = f"scipy.sparse.random_array(({rows}, {axis.length}), density=0.5, rng={seed})"
    product = p.let(f"ng.dot(ng.sparse({matrix}, ({{}}, {{}})), {{}})", p.new_name(), axis, x)
    return scaled(p, product, axis.length)


@step(0.7)
def merged(p, x):
    return p.call("merge_axes", x, p.several(x.axes), p.new_name())


# {0} and {1} are complex tensors whose real parts lie above 1, away from the branch cuts.
_OF_COMPLEX_NUMBERS = [
    "{0} * ng.conj({1})",
    "{0} / {1}",
    "ng.sqrt({0}) - ng.log({1})",
    "ng.exp(1j * ng.angle({0})) * abs({1})",
    "{0} ** 2 + ng.where(ng.imag({0}) > 0.1, {1}, 1j)",
]


@step(1.5, FULL_FLOATS, needs_axes=False)
def complex_numbers(p, x):
    y = p.cast(p.like(x), x.dtype)
    both = [f"ng.complex(2 + ng.sin({{{k}}}), ng.cos({{{1 - k}}}))" for k in range(2)]
    z = p.pick(_OF_COMPLEX_NUMBERS).format(*both)
    return p.let(f"ng.{p.pick(['real', 'imag'])}({z})", x, y)
