"""`MirroredStrategy` on two logical CPUs, which must be set up before TensorFlow starts: so in a process."""

import os
from pathlib import Path

import pytest
import tensorflow as tf
from sklearn import metrics
from support.keras_runs import assert_series, batches, data, mlp, norm, train_by_hand
from support.programs import run_program

import gradwatch

PROGRAM = """
import tensorflow as tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from support.keras_runs import *
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

def trained(name, optimizer, **options):
    with strategy.scope():
        model = compiled(optimizer=optimizer(), metrics=["accuracy"], **options)
    with gradwatch.start(name=name, enabled=bool(name)) as run:
        model.fit(*data(), batch_size=BATCH, shuffle=False, verbose=0, validation_data=data(49, seed=1),
                  callbacks=[gradwatch.KerasCallback(run, every=2)] if name else [])
    return model

sgd = lambda: keras.optimizers.SGD(0.1)
assert same_weights(trained(None, sgd), trained("fit", sgd))
trained("scaled", lambda: keras.optimizers.LossScaleOptimizer(sgd(), initial_scale=8.0))

with strategy.scope(), gradwatch.start(name="loop") as run:
    model, optimizer = mlp(), sgd()
    optimizer.build(model.trainable_variables)
    run.watch(model, optimizer, every=2)

    def step(x, y):
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(y, model(x), from_logits=True)
            loss = tf.nn.compute_average_loss(losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    distributed = tf.function(lambda piece: strategy.reduce("SUM", strategy.run(step, piece), None))
    dataset = tf.data.Dataset.from_tensor_slices(data()).batch(BATCH)
    for piece in strategy.experimental_distribute_dataset(dataset):
        run.log({"train/loss": distributed(piece)})
"""


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("mirrored") / "gradwatch.db"
    tests = Path(__file__).parents[2]
    done = run_program(PROGRAM, env={**os.environ, "GRADWATCH_DB": str(path), "PYTHONPATH": str(tests)})
    assert done.returncode == 0, done.stderr
    assert "gradwatch:" not in done.stderr
    with gradwatch.open(path) as opened:
        yield opened


@pytest.mark.parametrize("name", ["fit", "scaled", "loop"])
def test_norms_and_losses_are_those_of_the_whole_batch(database, name):
    run, by_hand = database.run(name), train_by_hand(batches(*data()))

    assert_series(run, "train/loss", by_hand.losses)
    assert_series(run, "grad_norm/total", by_hand.totals)
    ratios = [0.1 * norm(g[2]) / norm(w[2]) for g, w in zip(by_hand.gradients, by_hand.weights, strict=True)]
    assert_series(run, "update_ratio/head/kernel", ratios[::2], [0, 2, 4])


def test_validation_covers_both_replicas_even_where_one_gets_no_example(database):
    run, model, (x, y) = database.run("fit"), mlp(), data(49, seed=1)
    by_hand = train_by_hand(batches(*data()), model)

    probabilities = tf.nn.softmax(model(x)).numpy()
    assert_series(run, "val/count", [49], [4])
    assert_series(run, "val/accuracy", [metrics.accuracy_score(y, probabilities.argmax(axis=1))], [4])
    assert_series(run, "val/loss", [metrics.log_loss(y, probabilities)], [4])
    assert_series(run, "train/accuracy", by_hand.accuracies)
    assert run.series("time/samples_seen").values[-1] == 72
