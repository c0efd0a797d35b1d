"""Sample a regression's posterior with nutpie's NUTS, from a log-density and its gradient.

The prior is Gaussian and the noise is known, so the exact posterior is there to compare with.
"""

import numpy as np
import nutpie
from matplotlib.figure import Figure
from nutpie.compiled_pyfunc import from_pyfunc

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.training import NgraphArgparser

NOISE, FEATURES = 0.5, 5


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"num_iterations": 1000})
    parser.add_argument("--plot", default="nuts.png", help="picture to write")
    args = parser.parse_args(argv)
    inputs = np.random.randn(200, FEATURES) + np.random.randn(200, 1)
    targets = np.random.normal(inputs @ np.random.randn(FEATURES), NOISE)

    with ng.default_dtype(np.float64):
        w = ng.placeholder({"feature": FEATURES})
        x = ng.constant(inputs, {"row": len(inputs), "feature": FEATURES})
        log_density = -(ng.squared_L2((ng.dot(x, w) - targets) / NOISE) + ng.squared_L2(w)) / 2

    with ngt.make_transformer() as transformer:
        both = transformer.computation([log_density, ng.deriv(log_density, w)], w)
        model = from_pyfunc(
            FEATURES,
            make_logp_fn=lambda: both,
            make_expand_fn=lambda *_: lambda point: {"w": point},
            expanded_dtypes=[np.dtype(np.float64)],
            expanded_shapes=[(FEATURES,)],
            expanded_names=["w"],
        )
        options = {"seed": np.random.randint(2**31), "progress_bar": False}
        trace = nutpie.sample(model, draws=args.num_iterations, chains=4, **options)
    draws = trace.posterior["w"].values.reshape(-1, FEATURES)

    covariance = np.linalg.inv(inputs.T @ inputs / NOISE**2 + np.eye(FEATURES))
    mean, spread = covariance @ inputs.T @ targets / NOISE**2, np.sqrt(np.diag(covariance))
    standard = (draws - mean) / spread

    figure = Figure(layout="constrained")
    plot = figure.add_subplot(xlabel="exact standard deviations from the exact mean")
    plot.hist(standard, 30, density=True, histtype="step")
    figure.savefig(args.plot)

    offset, scale = abs(standard.mean(0)).max(), abs(standard.std(0) - 1).max()
    print(f"the means are within {offset:.3f} deviations, and the deviations within {scale:.1%}")
    if offset > 0.2 or scale > 0.15:
        raise SystemExit("error: the posterior was not recovered")


if __name__ == "__main__":
    main()
