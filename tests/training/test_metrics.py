"""Metrics that are functions of all the held-out samples."""

import numpy as np
import pytest
from sklearn.metrics import precision_score, roc_auc_score
from small_run import Run, arrays

import axgraph as ng
from axgraph import nn
from axgraph.training import ArrayIterator, Metric


@pytest.mark.parametrize("count", [5, 16, 21])
@pytest.mark.parametrize("batch", [8, None])
def test_a_metric_gets_each_sample_once_and_first(count, batch):
    run, held_out, seen = Run(batch=batch), arrays(count, 1), []

    def auc(labels, chances):
        seen.append((labels, chances))
        return roc_auc_score(labels == labels[0], chances[:, labels[0]])

    in_training = run.model(run.inputs["x"])  # which has the samples last
    metrics = {"auc": Metric(auc, run.inputs["y"], in_training), **run.metrics}
    options = {"metrics": metrics, "eval_data": ArrayIterator(held_out, 8), "maximize": "auc"}
    history = run.fit(epochs=1, **options)
    predict = run.transformer.computation(run.output, run.inputs["x"])
    chances = np.stack([predict(np.tile(row, (8, 1)))[:, 0] for row in held_out["x"]])
    ((labels, given),) = seen
    assert labels.tolist() == held_out["y"].tolist()
    np.testing.assert_allclose(given, chances, 1e-5)
    assert history.best == history.records[-1]["eval/auc"] == pytest.approx(auc(labels, chances))
    assert history.metrics["loss"] == pytest.approx(-np.log(chances[range(count), labels]).mean())


@pytest.mark.parametrize("batch", [8, None])
def test_a_weighted_mean_is_that_of_all_the_samples(batch):
    run, held_out = Run(batch=batch), arrays(21, 1)
    held_out["y"][8:16] = 0  # a batch without any weight
    label, loss = run.inputs["y"], run.loss
    is_said = ng.argmax(run.output, over="Y") == 1
    metrics = {
        "weighted": ng.mean(loss, over="N", weights=label),
        "perplexity": ng.exp(ng.mean(loss, over="N", weights=label)),
        "precision": ng.sum(is_said * (label == 1), over="N")
        / ng.maximum(ng.sum(is_said, over="N"), 1),
        "by NumPy": Metric(lambda x, w: np.average(x, weights=w), loss, label),
        "by scikit-learn": Metric(precision_score, label == 1, is_said),
    }
    found = run.fit(epochs=2, metrics=metrics, eval_data=ArrayIterator(held_out, 8)).metrics
    assert found["weighted"] == pytest.approx(found["by NumPy"])
    assert found["perplexity"] == pytest.approx(np.exp(found["by NumPy"]))
    assert 0 < found["precision"] == pytest.approx(found["by scikit-learn"])


def test_a_weighted_mean_that_a_layer_gives_is_for_inference():
    class Scored(nn.Layer):
        @nn.SubGraph.scope_op_creation
        def __call__(self, label):
            return ng.mean(label if self.inference_mode else -label, over="N", weights=label)

    run, labels = Run(), arrays(20, 1)["y"]
    history = run.fit(steps=1, metrics={"m": Scored()(run.inputs["y"])})
    assert history.metrics["m"] == pytest.approx(np.average(labels, weights=labels))


def test_shuffled_held_out_data_resumes_in_its_order(tmp_path):
    def evaluations(run, epochs, name, count=20):
        held_out = ArrayIterator(arrays(count, 1), 8, shuffle=True)
        metrics = {"first": Metric(lambda x: x[0, 0], run.inputs["x"])}
        options = {"metrics": metrics, "eval_data": held_out, "checkpoint": tmp_path / name}
        return run.fit(epochs=epochs, **options).records

    evaluations(Run(), 1, "broken")
    assert evaluations(Run(seed=1), 3, "broken") == evaluations(Run(), 3, "whole")
    assert evaluations(Run(), 4, "broken", count=1)[-1]["eval/first"] == arrays(1, 1)["x"][0, 0]


def test_mistakes_are_named():
    run = Run()
    for metric, message in [
        (roc_auc_score, r"(?s)'m' is <function roc_auc_score.*Metric\(function, label, score\)"),
        (Metric(np.mean, ng.mean(run.loss, over="N")), "'m' needs a value for each sample"),
        (Metric(np.sort, run.loss), "(?s)'m' gave array.*not one number"),
    ]:
        with pytest.raises(ValueError, match=message):
            run.fit(steps=1, metrics={"m": metric})
    with pytest.raises(ValueError, match="a function, and then the ops"):
        Metric(run.loss, np.mean)
