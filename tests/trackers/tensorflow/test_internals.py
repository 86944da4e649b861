"""The private parts of TensorFlow and Keras. A failure here means that a new release has changed one."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support.keras_runs import assert_series, compiled, data, fit, same_weights, stored

import gradwatch
from gradwatch.trackers.tensorflow import internals

both = pytest.mark.parametrize("package", [keras, tf_keras], ids=["keras3", "keras2"])


def small(package, optimizer="sgd", **options):
    model = package.Sequential([package.Input((2,)), package.layers.BatchNormalization()])
    model.compile(optimizer, "mse", **options)
    return model


@both
def test_models_have_every_part(package):
    model = small(package, steps_per_execution=3)
    [layer] = [each for each in internals.sublayers(model) if each.weights]
    trainable, others = internals.own_variables(layer)

    assert internals.why_unusable(model, model.optimizer) is None
    assert [id(each) for each in (*trainable, *others)] == [id(each) for each in layer.weights]
    assert (len(trainable), internals.steps_per_execution(model)) == (2, 3)
    assert isinstance(internals.tensorflow_variable(trainable[0]), tf.Variable)
    assert not internals.needs_session(trainable[0])
    assert not internals.is_validating_in_fit(model)


@both
def test_losses_metrics_and_optimizers_have_every_part(package):
    loss = package.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=7)
    mean, strategy = package.metrics.Mean(), tf.distribute.OneDeviceStrategy("/cpu:0")
    with strategy.scope():
        optimizer = package.optimizers.SGD(package.optimizers.schedules.ExponentialDecay(0.5, 1, 0.5))
    added = internals.mean_increment(mean, tf.constant([1.0, 3.0]), [1.0, 2.0], type(mean).update_state)

    assert {"from_logits": True, "ignore_class": 7}.items() <= internals.loss_arguments(loss).items()
    assert ([float(each) for each in added], float(mean.total)) == ([7.0, 3.0], 0.0)
    assert float(internals.learning_rate(optimizer)) == 0.5
    assert internals.strategy_of(optimizer) is strategy


def test_keras_3_counts_micro_batches_and_remembers_its_variables():
    variable, optimizer = keras.Variable(1.0), keras.optimizers.SGD(gradient_accumulation_steps=2)
    optimizer.apply([tf.constant(1.0)], [variable])

    assert int(internals.steps_taken(optimizer).numpy()) == 1
    assert internals.optimized_variables(optimizer)[0] is variable


def test_keras_2_asks_a_callback_for_the_flags():
    flags = [name for name in vars(internals.Keras2CallbackFlags) if not name.startswith("__")]

    assert len(flags) == 4 and set(flags) <= set(dir(tf_keras.callbacks.Callback()))


def test_tensorflow_has_every_part():
    compiling, operations = [], []

    def step(x):
        compiling.append(internals.is_compiling_with_xla())
        return tf.cond(x > 0, lambda: x, lambda: -x)

    tf.function(step, jit_compile=True)(tf.constant(1.0))
    graph = tf.function(step).get_concrete_function(tf.constant(1.0)).graph
    [condition] = [each for each in graph.get_operations() if each.type == "StatelessIf"]
    internals.keep_unlowered(condition)
    with internals.listening_to_operations(lambda kind, *args, **kwargs: operations.append(kind)):
        tf.exp(tf.constant(1.0))
    with tf.Graph().as_default():
        in_session = tf.Variable(1.0)

    assert compiling == [True, False]
    assert condition.get_attr("_lower_using_switch_merge") is False
    assert operations[-1] == "Exp"
    assert internals.needs_session(in_session)


@pytest.mark.parametrize("table", ["_LAYERS", "_TRAINABLE", "_ITERATIONS", "_VALIDATION_DATA"])
def test_a_missing_part_leaves_keras_own_logs_and_one_warning(table, monkeypatch, request, said):
    monkeypatch.setattr(internals, table, ("_renamed", "_renamed"))
    internals._missing_from_package.cache_clear()
    request.addfinalizer(internals._missing_from_package.cache_clear)
    model, plain = compiled(run_eagerly=True), compiled(run_eagerly=True)
    run = fit(model, *data(32), epochs=2, validation_data=data(16))
    plain.fit(*data(32), 16, 2, shuffle=False, verbose=0)

    [warning] = said()
    assert "has no _renamed" in warning
    assert same_weights(model, plain)
    assert_series(run, "val/loss", model.history.history["val_loss"], [1, 3])
    np.testing.assert_allclose(run.series("train/loss").values[1::2], model.history.history["loss"])
    assert run.meta("train/loss")["running_mean"] and "grad_norm/total" not in run.names()


def test_watch_says_that_a_part_is_missing_and_records_no_gradients(monkeypatch, said):
    monkeypatch.setattr(internals, "_LAYERS", ("_renamed", "_renamed"))
    model = compiled()
    with gradwatch.start() as run:
        run.watch(model, model.optimizer)
        model.optimizer.apply([tf.ones(each.shape) for each in model.weights], model.weights)

    [warning] = said()
    assert "has no _renamed" in warning and "grad_norm/total" not in stored(run).names()


def test_a_legacy_optimizer_of_keras_2_can_be_watched():
    model, optimizer = small(tf_keras), tf_keras.optimizers.legacy.SGD()
    with gradwatch.start() as run:
        run.watch(model, optimizer)
        optimizer.apply_gradients([(tf.ones(2), each) for each in model.trainable_weights])

    assert_series(stored(run), "grad_norm/total", [2.0])
