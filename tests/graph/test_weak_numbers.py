"""Numbers, integers and masks keep their precision until they meet a float tensor."""

import numpy as np
import pytest
from scipy import special

import axgraph as ng

pytestmark = pytest.mark.beyond_flex("it asks for the accuracy of float64")

K = ng.make_axis(3, "k")
DATA, Z = np.array([0.1, 0.2, 0.7]), np.array([1.1, -2.2, 3.3])


def test_they_are_right_to_float64(transformer_factory):
    z, c = ng.placeholder(K, np.float64), ng.constant(DATA, K)
    stored = ng.variable(K, np.float64, initial_value=c)
    cases = [
        (z + ng.log(2 * np.pi), Z + np.log(2 * np.pi)),
        (z * c, Z * DATA),
        (z - ng.sqrt(c[::-1] / 3) * ng.mean(c), Z - np.sqrt(DATA[::-1] / 3) * DATA.mean()),
        (z + ng.softmax(c), Z + np.exp(DATA) / np.exp(DATA).sum()),
        (z / ng.sqrt(ng.tensor_size(z)), Z / np.sqrt(3)),
        (ng.dot(c, z), DATA @ Z),
        (ng.where(z > 0, z, c), np.where(Z > 0, Z, DATA)),
        (ng.concat_along_axis([c, z], K), [*DATA, *Z]),
        (ng.mean_squared_error(z, c), np.mean((Z - DATA) ** 2)),
        (ng.deriv(ng.sum(z * c), z), DATA),
        (ng.scan(lambda s, x: (s + x * c[0], None), z[0], z, K)[0], Z[0] + Z.sum() * 0.1),
        (stored + 0, DATA),
        (ng.sequential([ng.assign(other := ng.variable(K, np.float64), c * 3), other]), DATA * 3),
    ]
    found = transformer_factory().computation([op for op, _ in cases], z)(Z)
    for actual, (_, expected) in zip(found, cases, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-14)


def test_in_every_other_use_they_round(transformer_factory):
    z, x, c = ng.placeholder(K, np.float64), ng.placeholder(K), ng.constant(DATA, K)
    rounded = [
        c,
        ng.cast(c, np.float64),
        z + ng.constant(DATA, K, np.float32),
        z + ng.cast(c, np.float32),
        z + ng.add(c, 0, np.float32),
        z + (x + c),
    ]
    assert c.dtype == ng.log(2.0).dtype == np.float32
    for actual in transformer_factory().computation(rounded, z, x)(0, 0):
        np.testing.assert_array_equal(actual, np.float32(DATA))


def test_they_can_still_be_differentiated_and_fed(transformer_factory):
    z, c = ng.placeholder(K, np.float64), ng.constant(DATA, K)
    y, transformer = z * ng.square(c), transformer_factory()
    gradient = transformer.computation(ng.deriv(ng.sum(y), c), z)(Z)
    np.testing.assert_allclose(gradient, 2 * Z * DATA, rtol=1e-6)
    np.testing.assert_array_equal(transformer.computation(y, z, c)(Z, [1, 2, 4]), Z * [1, 4, 16])


COUNTS = np.array([3, 40, 2**24 + 1])


def test_so_is_what_is_computed_from_integers_and_masks(transformer_factory):
    z, x, k = ng.placeholder(K, np.float64), ng.placeholder(K), ng.placeholder(K, np.int32)
    t, is_positive = np.arange(3), Z > 0
    stored = ng.variable(K, np.float64)
    cases = [
        (ng.arange(K) * 0.1 + z, t * 0.1 + Z),
        (ng.lgamma(k + 1) - z, special.gammaln(COUNTS + 1) - Z),
        (k / 3 * z, COUNTS / 3 * Z),
        (k * 1.0 - z, COUNTS - Z),
        (ng.mean(k) + z, COUNTS.mean() + Z),
        (ng.pool(k, {K: 3}, "avg")[0] + z, COUNTS.mean() + Z),
        (ng.cumsum(ng.sqrt(k), K) * z, np.cumsum(np.sqrt(COUNTS)) * Z),
        ((x > 0) * 0.1 + z, is_positive * 0.1 + Z),
        ((x == 0) / 3 + ~(z > 0) / 7 + z, ~is_positive / 7 + Z),
        (ng.isfinite(x) * 0.1 * z, 0.1 * Z),
        (ng.mean(z > 0) * z, 2 / 3 * Z),
        (ng.dot(ng.one_hot(k[0] - 2, K) * 0.9 + 0.1 / 3, z), Z[1] * 0.9 + Z.sum() * 0.1 / 3),
        (ng.where(z > 0, z, k / 7), np.where(is_positive, Z, COUNTS / 7)),
        (ng.deriv(ng.sum(z * ng.log(k)), z), np.log(COUNTS)),
        (ng.scan(lambda s, n: (s + n * 0.1, None), z[0], k, K)[0], Z[0] + COUNTS.sum() * 0.1),
        (ng.scan(lambda s, u: (s + u, None), z[0], k * 0.1, K)[0], Z[0] + COUNTS.sum() * 0.1),
        (ng.sequential([ng.assign(stored, k / 7), stored]), COUNTS / 7),
        (ng.substitute(k * 0.1, {k: ng.arange(K)}) + z, t * 0.1 + Z),
        (ng.substitute(k * 0.1 + z, {k: ng.arange(K)}), t * 0.1 + Z),
    ]
    found = transformer_factory().computation([op for op, _ in cases], z, x, k)(Z, Z, COUNTS)
    for number, (actual, (_, expected)) in enumerate(zip(found, cases, strict=True)):
        np.testing.assert_allclose(actual, expected, rtol=1e-13, err_msg=f"case {number}")


def test_integers_round_in_a_declared_float32(transformer_factory):
    z, k = ng.placeholder(K, np.float64), ng.placeholder(K, np.int32)
    declared = ng.cast(k, np.float32)
    rounded = [declared, ng.multiply(k, 1, np.float32), ng.substitute(declared, {k: k + 0})]
    assert (k * 0.1).dtype == (k > 0).dtype == np.float32
    for actual in transformer_factory().computation([z + x for x in rounded], z, k)(0, COUNTS):
        np.testing.assert_array_equal(actual, np.float32(COUNTS))


def test_a_float_of_integers_can_be_differentiated_fed_and_replaced(transformer_factory):
    z, k = ng.placeholder(K, np.float64), ng.placeholder(K, np.int32)
    time, mask, transformer = k * 0.1, z > 0, transformer_factory()
    y = z * ng.square(time) + mask * 0.5
    slope = transformer.computation(ng.deriv(ng.sum(y), time), z, k)(Z, [1, 2, 3])
    np.testing.assert_allclose(slope, 2 * Z * [0.1, 0.2, 0.3], rtol=1e-6)
    fed = transformer.computation(y, z, time, mask)(Z, [1, 2, 4], 4)
    replaced = ng.substitute(y, {time: ng.constant([1, 2, 4], K), mask: ng.constant(4, K)})
    np.testing.assert_array_equal(
        [fed, transformer.computation(replaced, z)(Z)], [Z * [1, 4, 16] + 2] * 2
    )
