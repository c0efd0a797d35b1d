"""Cross-validate a classifier on a pandas frame with categories and missing values.

It is a scikit-learn estimator, which stops training when its AUC on held-out rows stops rising.
The patients are made up, so the best AUC that any model could reach is known.
"""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score, train_test_split

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import AdamW
from axgraph.training import ArrayIterator, Metric, NgraphArgparser, fit
from axgraph.transformers import allocate_transformer


class Classifier(ClassifierMixin, BaseEstimator):
    def __init__(self, backend="cpu", epochs=50, seed=None):
        self.backend, self.epochs, self.seed = backend, epochs, seed

    def _columns(self, frame):
        """Standardised numbers, with NaN where missing; and codes, with 0 for an unknown one."""
        numbers = (frame[self.mean_.index].astype(float) - self.mean_) / self.std_
        codes = {name: x.get_indexer(frame[name]) + 1 for name, x in self.categories_.items()}
        return {"numbers": numbers} | codes

    def _network(self):
        inputs = {"numbers": ng.placeholder({"N": None, "column": len(self.mean_)})}
        hidden, is_missing = ng.make_axis(32, "hidden"), ng.isnan(inputs["numbers"])
        h = nn.Affine(axes=hidden)(ng.where(is_missing, 0, inputs["numbers"]))
        h += nn.Linear(axes=hidden)(is_missing)
        for name, known in self.categories_.items():
            inputs[name] = ng.placeholder({"N": None}, np.int32)
            h += nn.LookupTable(len(known) + 1, hidden, nn.GaussianInit(std=0.3))(inputs[name])
        head = nn.Sequential([ng.relu, nn.Dropout(rate=0.1), nn.Affine(axes={"class": 2})])
        return inputs, head(h), head(h, training=False)

    def fit(self, frame, labels):
        np.random.seed(self.seed)
        self.classes_, labels = np.unique(labels, return_inverse=True)
        numbers, kinds = frame.select_dtypes(exclude="category"), frame.select_dtypes("category")
        self.mean_, self.std_ = numbers.astype(float).mean(), numbers.astype(float).std()
        self.categories_ = {name: column.cat.categories for name, column in kinds.items()}

        inputs, logits, scores = self._network()
        label, chances = ng.placeholder({"N": None}, np.int32), ng.softmax(scores, "class")
        train, held_out = (
            ArrayIterator(self._columns(frame.iloc[k]) | {"label": labels[k]}, 64, shuffle=True)
            for k in train_test_split(np.arange(len(frame)), test_size=0.2, stratify=labels)
        )
        transformer = allocate_transformer(self.backend)
        fit(
            transformer,
            inputs | {"label": label},
            ng.cross_entropy(logits, label, "class"),
            AdamW(5e-3),
            train,
            epochs=self.epochs,
            metrics={"auc": Metric(roc_auc_score, label, chances[{"class": 1}])},
            eval_data=held_out,
            maximize="auc",
            patience=5,
            restore_best=True,
            progress=False,
        )
        by_row = ng.axes_with_order(chances, ["N", "class"])
        self.chances_ = transformer.computation(by_row, *inputs.values())
        return self

    def predict_proba(self, frame):
        return self.chances_(*self._columns(frame).values())

    def predict(self, frame):
        return self.classes_[self.predict_proba(frame).argmax(axis=1)]


def patients(count):
    """A frame, who falls ill, and the log of the odds of that."""
    rng = np.random.default_rng(0)
    age, pulse, visits = rng.normal(50, 15, count), rng.normal(70, 9, count), rng.poisson(2, count)
    ward, is_measured = rng.choice(["east", "west", "north", None], count), rng.random(count) > 0.2
    frame = pd.DataFrame({"age": age, "pulse": pulse, "visits": pd.array(visits, "Int64")})
    frame.loc[~is_measured, ["pulse", "visits"]] = None
    frame["ward"] = pd.Categorical(ward)
    odds = np.where(ward == "east", 1, -1) * (age - 50) / 10 + is_measured * abs(pulse - 70) / 5 - 1
    return frame, rng.logistic(size=count) < odds, odds


if __name__ == "__main__":
    args = NgraphArgparser(description=__doc__, default_overrides={"epochs": 50}).parse_args()
    frame, is_ill, odds = patients(4000)
    model = Classifier(args.backend, args.epochs, args.rng_seed)
    aucs = cross_val_score(model, frame, is_ill, scoring="roc_auc", n_jobs=2, error_score="raise")
    print(f"best possible AUC {roc_auc_score(is_ill, odds):.3f}")
    print(f"cross-validated AUC {aucs.mean():.3f}")
