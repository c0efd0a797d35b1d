"""Print the polynomials of `axgraph/lowering/coefficients.py`, from Chebyshev series in mpmath."""

import textwrap

import mpmath as mp

mp.mp.dps = 60
ROOT = mp.findroot(mp.digamma, 1.46)


def erfcx(t):
    x = 4 * (1 + t) / (1 + mp.mpf(1e-22) - t)
    return mp.erfc(x) * mp.exp(x * x) * (x + 0.5)


def erfinv(w):
    x = mp.sqrt(max(-mp.expm1(-w), 1e-40))
    return mp.erfinv(x) / x


def arctan(z):
    z += mp.mpf(1e-25)
    return (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def normal_tail(t):
    x = 3.5 / t - 3.5
    return mp.ncdf(-x) * mp.exp(x * x / 2) / t


FITS = {
    "ARCTAN": ("(arctan(x) / x − 1) / x² in x², for |x| ≤ 1/2", arctan, lambda _: [0, 0.25]),
    "ERFCX": ("erfcx(x) (x + 1/2) in (x − 4) / (x + 4), for x ≥ 0", erfcx, lambda _: [-1, 1]),
    "NORMAL_TAIL": (
        "Φ(−x) exp(x² / 2) / t in t − 1, where t = 3.5 / (x + 3.5), until Φ(−x) is negligible",
        lambda u: normal_tail(1 + u),
        lambda bits: [3.5 / (3.5 + mp.sqrt(2 * bits * mp.log(2))) - 1, 0],
    ),
    "ERFINV_MIDDLE": (
        "erfinv(x) / x in w − 3, for w = −log(1 − x²) up to 6",
        lambda t: erfinv(t + 3),
        lambda _: [-3, 3],
    ),
    "ERFINV_TAIL": (
        "erfinv(x) u / x in u − 0.3, where u = 1 / √w, for w from 6",
        lambda t: erfinv((t + mp.mpf(0.3)) ** -2) * (t + mp.mpf(0.3)),
        lambda bits: [(bits * mp.log(2)) ** -0.5 - 0.3, 6**-0.5 - 0.3],
    ),
    "LGAMMA": (
        "lgamma(2 + r) / r, for |r| ≤ 1/2",
        lambda r: mp.loggamma(2 + r) / r if abs(r) > 1e-30 else 1 - mp.euler,
        lambda _: [-0.5, 0.5],
    ),
    "DIGAMMA": (
        "x digamma(x) / (x − its root) in x − 3/2, for x from 1 to 2",
        lambda r: (1.5 + r) * mp.digamma(1.5 + r) / (1.5 + r - ROOT),
        lambda _: [-0.5, 0.5],
    ),
}


def fitted(function, interval, bits):
    """The shortest polynomial whose error is well below a rounding, lowest power first."""
    least = min(abs(function(x)) for x in mp.linspace(*interval, 12)[1:-1])
    for count in range(bits // 6, 40):
        coefficients, error = mp.chebyfit(function, interval, count, error=True)
        if error < 0.4 * least * 2**-bits:
            return coefficients[::-1]
    raise ValueError("no polynomial fits")


def main():
    print('"""Polynomials for float32 and float64, from tests/support/fit_coefficients.py."""')
    for name, (meaning, function, interval) in FITS.items():
        print(f"\n# {meaning}\n{name} = {{")
        for itemsize, bits, digits in ((4, 24, 9), (8, 53, 17)):
            numbers = (f"{float(c):.{digits}g}," for c in fitted(function, interval(bits), bits))
            lines = textwrap.indent(textwrap.fill(" ".join(numbers), 92), " " * 8)
            print(f"    {itemsize}: (\n{lines}\n    ),")
        print("}  # fmt: skip")


if __name__ == "__main__":
    main()
