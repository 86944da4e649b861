"""`tf.compat.v1.Session` loops, against a linear regression worked out in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from support.keras_runs import assert_series, norm, stored

import gradwatch

v1 = tf.compat.v1
X = np.random.default_rng(0).normal(size=(8, 2)).astype("float32")
Y = X @ np.array([[1.0], [-2.0]], "float32")


class Regression:
    def __init__(self):
        self.x = v1.placeholder(tf.float32, (None, 2))
        with v1.variable_scope("linear"):
            self.weights = v1.get_variable("w", initializer=tf.ones((2, 1)))
        self.unused = v1.get_variable("unused", initializer=0.0)
        self.loss = tf.reduce_mean((self.x @ self.weights - Y) ** 2)
        optimizer = v1.train.GradientDescentOptimizer(0.1)
        self.pairs = optimizer.compute_gradients(self.loss)
        self.train = optimizer.apply_gradients(self.pairs, v1.train.get_or_create_global_step())
        self.summary = v1.summary.merge(
            [v1.summary.scalar("cost", self.loss), v1.summary.histogram("x", self.x)]
        )


def by_hand(steps):
    weights, rows = np.ones((2, 1)), []
    for _ in range(steps):
        gradient = 2 * X.T @ (X @ weights - Y) / len(X)
        rows.append((np.mean((X @ weights - Y) ** 2), norm(gradient), norm(weights)))
        weights = weights - 0.1 * gradient
    return np.array(rows).T


def test_fetched_gradients_values_and_summaries_share_their_step():
    with tf.Graph().as_default(), v1.Session() as session, gradwatch.start() as run:
        graph = Regression()
        session.run(v1.global_variables_initializer())
        for _ in range(3):
            fetches = [graph.loss, graph.pairs[0][0], graph.summary, graph.train]
            loss, gradient, summary, _ = session.run(fetches, {graph.x: X})
            run.log_gradients([(gradient, graph.weights), (None, graph.unused)])
            run.log({"train/loss": loss})
            run.log_summary(summary)

    run, (losses, gradients, _) = stored(run), by_hand(3)
    assert_series(run, "train/loss", losses)
    assert_series(run, "cost", losses)
    assert_series(run, "grad_norm/linear/w", gradients)
    assert run.records("gradient_state")[0].data["missing"] == ["unused"]
    assert [(each.step, sum(each.data["counts"])) for each in run.records("histogram", "x")] == [
        (0, 16),
        (1, 16),
        (2, 16),
    ]


def test_a_fetched_sparse_gradient_has_its_repeated_rows_summed():
    with tf.Graph().as_default(), v1.Session() as session, gradwatch.start() as run:
        table = v1.get_variable("table", initializer=tf.ones((4, 1)))
        [gradient] = tf.gradients(tf.gather(table, [1, 1, 1, 2, 2, 2, 2]), [table])
        session.run(table.initializer)
        run.log_gradients([(session.run(gradient), table)])

    assert_series(stored(run), "grad_norm/table", [5])


def test_the_hook_records_training_runs_only_and_rewinds_to_the_restored_global_step(tmp_path):
    def attempt(steps, save):
        with tf.Graph().as_default(), gradwatch.start(name="old", resume=True) as run:
            graph = Regression()
            options = {
                "values": {"train/loss": graph.loss},
                "gradients": graph.pairs,
                "summaries": graph.summary,
            }
            hook, saver = gradwatch.SessionHook(run, graph.train, every=2, **options), v1.train.Saver()
            with v1.train.SingularMonitoredSession([hook], checkpoint_dir=str(tmp_path)) as session:
                for index in range(steps):
                    session.run({"op": graph.train}, {graph.x: X})
                    session.run(graph.weights)  # feeds no input
                    if index + 1 == save:
                        saver.save(session.raw_session(), str(tmp_path / "model"))
        return stored(run)

    attempt(4, save=2)
    run = attempt(4, save=None)

    losses, gradients, weights = by_hand(6)
    assert_series(run, "train/loss", losses)
    assert_series(run, "cost", losses)
    assert_series(run, "grad_norm/total", gradients)
    assert_series(run, "update_ratio/linear/w", (0.1 * gradients / weights)[::2], [0, 2, 4])
    assert run.series("train/loss", superseded=True).superseded.sum() == 2


def test_what_has_no_value_yet_or_is_no_summary_is_refused():
    with tf.Graph().as_default(), gradwatch.start() as run:
        graph = Regression()
        with pytest.raises(TypeError, match="SessionHook"):
            run.log_gradients(graph.pairs)
        with pytest.raises(TypeError, match="`train_op`"):
            gradwatch.SessionHook(run, graph.pairs)
        with pytest.raises(TypeError, match="but got float"):
            run.log_summary(0.5)
        with pytest.raises(ValueError, match="no serialized Summary"):
            run.log_summary(b"\xff\xff\xff")


def test_a_second_graph_goes_on_after_the_first_and_gives_its_norm_before_clipping():
    with gradwatch.start() as run:
        for _ in range(2):
            with tf.Graph().as_default():
                graph = Regression()
                pairs = [(tf.clip_by_global_norm([graph.pairs[0][0]], 0.01)[0][0], graph.weights)]
                hook = gradwatch.SessionHook(
                    run, graph.train, values={"train/loss": graph.loss}, gradients=pairs
                )
                with v1.train.MonitoredSession(hooks=[hook]) as session:
                    for _ in range(3):
                        session.run(graph.train, {graph.x: X})

    losses, gradients, _ = np.tile(by_hand(3), 2)
    assert_series(stored(run), "train/loss", losses)
    assert_series(stored(run), "grad_norm/unclipped", gradients)
    assert_series(stored(run), "grad_norm/total", [0.01] * 6)
