"""`watch` and `log_gradients` in GradientTape loops."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.keras_runs import (
    LOSS,
    PATHS,
    assert_series,
    batches,
    data,
    evidence,
    mlp,
    norm,
    same_weights,
    stored,
    train_by_hand,
)
from support.programs import wait_until

import gradwatch
from gradwatch.trackers.tensorflow.graph.ring_buffer import Placement

PIECES = batches(*data(96))
MODES = {"eager": lambda step: step, "graph": tf.function, "xla": tf.function(jit_compile=True)}
modes = pytest.mark.parametrize("mode", MODES)
eager_and_graph = pytest.mark.parametrize("mode", ["eager", "graph"])


@pytest.fixture(scope="module")
def by_hand():
    return train_by_hand(PIECES)


def make_step(model, optimizer, mode="graph", variables=None):
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = LOSS(y, model(x, training=True))
        given = variables or model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, given), given, strict=True))
        return loss

    return MODES[mode](step)


def watched(run, mode="graph", rate=0.1, **options):
    model, optimizer = mlp(), keras.optimizers.SGD(rate)
    run.watch(model, optimizer, **options)
    return make_step(model, optimizer, mode)


@modes
def test_norms_equal_those_by_hand_and_share_the_step_of_what_is_logged_rarely(mode, by_hand):
    with gradwatch.start() as run:
        step = watched(run, mode, every=2)
        for index, piece in enumerate(run.batches(PIECES)):
            loss = step(*piece)
            if index % 4 == 1:
                run.log({"train/loss": loss})

    run = stored(run)
    assert_series(run, "train/loss", by_hand.losses[1::4], [1, 5])
    assert_series(run, "grad_norm/total", by_hand.totals)
    for index, path in enumerate(PATHS):
        assert_series(
            run, f"grad_norm/{path}", [norm(each[index]) for each in by_hand.gradients[::2]], [0, 2, 4]
        )
    ratios = [
        0.1 * total / norm(*weights) for total, weights in zip(by_hand.totals, by_hand.weights, strict=True)
    ]
    assert_series(run, "update_ratio/total", ratios[::2], [0, 2, 4])
    assert "grad_norm/unclipped" not in run.names()  # the loop may have clipped
    assert [row["optimizer"] for row in run.records("parameters")[0].data["parameters"]] == ["SGD"] * 4


@modes
def test_weights_are_bit_identical_and_nothing_stays_patched(mode):
    def train(run):
        model, optimizer = mlp(keras.layers.Dropout(0.2)), keras.optimizers.Adam(0.01)
        if run:
            run.watch(model, optimizer, every=2)
        step = make_step(model, optimizer, mode)
        for piece in PIECES:
            step(*piece)
        return model, optimizer

    with gradwatch.start() as run:
        model, optimizer = train(run)

    assert same_weights(model, train(None)[0])
    assert "apply" not in vars(optimizer)
    assert not [layer for layer in model.layers if "call" in vars(layer)]


def test_the_form_for_an_accelerator_gives_the_same_numbers_with_no_branch(by_hand, monkeypatch):
    monkeypatch.setattr(Placement, "accelerated", True)
    with gradwatch.start() as run:
        step = watched(run, "xla", every=4)
        for piece in PIECES:
            step(*piece)

    kinds = {op.type for op in step.get_concrete_function(*PIECES[0]).graph.get_operations()}
    assert not kinds & {"If", "StatelessIf"}
    assert_series(stored(run), "grad_norm/total", by_hand.totals)
    assert_series(stored(run), "weight_norm/total", [norm(*each) for each in by_hand.weights[::4]], [0, 4])
    assert len(stored(run).records("histogram", "weights/head/bias")) == 1


@eager_and_graph
def test_a_loop_with_its_own_counter_places_the_norms(mode, by_hand):
    with gradwatch.start(auto_step=False) as run:
        step = watched(run, mode)
        for index, piece in enumerate(PIECES):
            run.step = 100 * index
            step(*piece)

    assert_series(stored(run), "grad_norm/total", by_hand.totals, range(0, 600, 100))


def test_two_optimizers_keep_their_order_when_nothing_is_logged():
    with gradwatch.start() as run:
        critic, actor = watched(run, name="critic"), watched(run, rate=0.01, name="actor")
        for index, piece in enumerate(PIECES):
            critic(*piece)
            if index in (0, 1, 5):
                actor(*piece)

    slower = train_by_hand([PIECES[index] for index in (0, 1, 5)], rate=0.01)
    assert_series(stored(run), "grad_norm/actor/total", slower.totals, [0, 1, 5])
    assert len(stored(run).series("grad_norm/critic/total")) == 6


def test_a_whole_epoch_inside_one_function_shows_without_a_flush(by_hand, monkeypatch):
    monkeypatch.setattr("gradwatch.trackers.recording.steps.steps.LONGEST_WAIT", 0.5)
    with gradwatch.start() as run:
        step = watched(run, "eager")

        @tf.function
        def epoch(dataset):
            for x, y in dataset:
                step(x, y)

        epoch(tf.data.Dataset.from_tensor_slices(data(96)).batch(16))
        wait_until(
            lambda: (
                "grad_norm/total" in stored(run).names() and len(stored(run).series("grad_norm/total")) == 6
            )
        )

    assert_series(stored(run), "grad_norm/total", by_hand.totals)


def test_a_step_traced_for_one_run_feeds_the_next_as_when_a_cell_is_run_again(by_hand):
    model, optimizer = mlp(), keras.optimizers.SGD(0.1)
    step, runs = make_step(model, optimizer), []
    for pieces in (PIECES[:2], PIECES[2:]):
        runs.append(run := gradwatch.start())  # never closed
        run.watch(model, optimizer)
        for piece in pieces:
            step(*piece)
    assert all(run.finish() for run in runs)

    assert_series(stored(runs[0]), "grad_norm/total", by_hand.totals[:2])
    assert_series(stored(runs[1]), "grad_norm/total", by_hand.totals[2:])
    assert stored(runs[1]).series("grad_norm/head/kernel").steps.tolist() == [0]
    assert "apply" not in vars(optimizer)


def test_a_step_traced_before_any_watch_is_warned_about(said):
    model, optimizer = mlp(), keras.optimizers.SGD(0.1)
    step = make_step(model, optimizer)
    step(*PIECES[0])
    with gradwatch.start() as run:
        run.watch(model, optimizer)
        for piece in PIECES:
            run.log({"train/loss": step(*piece)})

    [warning] = said()
    assert "traced by tf.function before" in warning
    assert evidence(stored(run), "optimizer_idle") == []


def test_a_finished_run_keeps_no_model_alive():
    def train(run):
        model, optimizer = mlp(), keras.optimizers.SGD(0.1)
        model.optimizer = optimizer
        run.watch(model, optimizer)
        make_step(model, optimizer, "eager")(*PIECES[0])
        return weakref.ref(model), weakref.ref(optimizer)

    with gradwatch.start() as run:
        references = train(run)
    gc.collect()

    assert [reference() for reference in references] == [None, None]


@eager_and_graph
@pytest.mark.parametrize("size", [1e20, 1e-25])
def test_norms_beyond_the_range_of_float32_squares_are_right(mode, size):
    variable, optimizer = tf.Variable(tf.zeros(4)), keras.optimizers.SGD(0.0)
    with gradwatch.start() as run:
        run.watch({"w": variable}, optimizer)
        step = MODES[mode](lambda gradient: optimizer.apply([gradient], [variable]))
        for _ in range(2):  # the second is no sample
            step(tf.fill([4], size))

    np.testing.assert_allclose(stored(run).series("grad_norm/total").values, [2 * size] * 2, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
@eager_and_graph
def test_after_a_head_is_replaced_the_table_shows_that_no_optimizer_holds_it(mode):
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(4), keras.layers.Dense(3, name="head")])
    stale, optimizer = model.trainable_variables, keras.optimizers.SGD()
    model.pop()
    model.add(keras.layers.Dense(3, name="head"))
    with gradwatch.start() as run:
        run.watch(model, optimizer)
        make_step(model, optimizer, mode, stale)(*PIECES[0])

    [table] = stored(run).records("parameters")
    assert {row["path"] for row in table.data["parameters"] if not row["optimizer"]} == {
        "head/kernel",
        "head/bias",
    }
    assert table.data["strays"] == 2
    assert "grad_norm/head/kernel" not in stored(run).names()


def test_a_model_that_grows_is_followed():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(3)])
    with gradwatch.start() as run:
        for grown in (False, True):
            if grown:
                model.add(keras.layers.Dense(3))
            run.watch(model, optimizer := keras.optimizers.SGD())
            make_step(model, optimizer)(*PIECES[0])

    run = stored(run)
    assert run.series("grad_norm/dense/kernel").steps.tolist() == [0, 1]
    assert run.series("grad_norm/dense_1/kernel").steps.tolist() == [1]
    assert [len(table.data["parameters"]) for table in run.records("parameters")] == [2, 4]


class Thresholded(keras.layers.Layer):
    def build(self, shape):
        self.threshold = self.add_weight(shape=(), initializer="zeros")

    def call(self, inputs):
        return tf.where(inputs > self.threshold, inputs, 0.0)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
@eager_and_graph
def test_no_gradient_is_recorded_as_that_and_never_as_zero(mode):
    model, optimizer = mlp(Thresholded()), keras.optimizers.SGD()
    with gradwatch.start() as run:
        run.watch(model, optimizer)
        make_step(model, optimizer, mode)(*PIECES[0])

    assert stored(run).records("gradient_state")[0].data["missing"] == ["thresholded/threshold"]
    assert "grad_norm/thresholded/threshold" not in stored(run).names()


@modes
def test_log_gradients_gives_the_names_and_norms_of_watch(mode, by_hand):
    model = mlp()
    with gradwatch.start() as run:

        def step(x, y):
            with tf.GradientTape() as tape:
                loss = LOSS(y, model(x))
            pairs = list(
                zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables, strict=True)
            )
            run.log_gradients(pairs)
            for gradient, variable in pairs:
                variable.assign_sub(0.1 * gradient)
            return loss

        traced = MODES[mode](step)
        for piece in PIECES:
            run.log({"train/loss": traced(*piece)})

    run = stored(run)
    assert_series(run, "train/loss", by_hand.losses)
    assert_series(run, "grad_norm/total", by_hand.totals)
    assert_series(run, "grad_norm/head/kernel", [norm(each[2]) for each in by_hand.gradients])
    assert_series(run, "weight_norm/head/kernel", [norm(each[2]) for each in by_hand.weights])


def test_log_gradients_takes_names_none_and_sparse_gradients():
    sparse = tf.IndexedSlices(tf.constant([[1.0], [2.0], [4.0]]), tf.constant([0, 0, 2]), tf.constant([5, 1]))
    with gradwatch.start() as run:
        run.log_gradients({"table": sparse, "a.b": tf.constant([12.0]), "cut": None, "plain": np.zeros(2)})

    run = stored(run)
    assert [run.series(f"grad_norm/{name}").values[0] for name in ("table", "a/b", "total")] == [5, 12, 13]
    assert run.records("gradient_state")[0].data["missing"] == ["cut"]


@eager_and_graph
@pytest.mark.parametrize(("first", "stride"), [(1, 1), (0, 100)])
def test_norms_share_the_step_that_the_loop_gives(mode, first, stride, by_hand):
    steps = [first + stride * index for index in range(len(PIECES))]
    with gradwatch.start() as run:
        step = watched(run, mode)
        for at, piece in zip(steps, PIECES, strict=True):
            run.log({"train/loss": step(*piece)}, step=at)
    assert_series(stored(run), "train/loss", by_hand.losses, steps)
    assert_series(stored(run), "grad_norm/total", by_hand.totals, steps)


def test_a_pass_over_weights_that_were_loaded_is_a_checkpoints():
    model, optimizer, (x, y) = mlp(), keras.optimizers.SGD(0.1), PIECES[0]
    first = model.get_weights()
    with gradwatch.start() as run:
        run.watch(model, optimizer)
        step = make_step(model, optimizer)
        for change in (lambda: step(x, y), lambda: step(x, y), lambda: model.set_weights(first)):
            change()
            with run.validation("multiclass") as val:
                val.update(model(x), y)
    assert stored(run).series("val/log_loss").steps.tolist() == [0, 1]
    assert stored(run).series("checkpoint/val/log_loss").values.tolist() == [val.result["log_loss"]]


CLIPS = {
    "global": lambda gradients: tf.clip_by_global_norm(gradients, 0.01)[0],
    "each, twice": lambda gradients: [
        tf.clip_by_value(tf.clip_by_norm(g, 0.1), -0.01, 0.01) for g in gradients
    ],
}


@eager_and_graph
@pytest.mark.parametrize("clip", CLIPS)
def test_the_norm_before_a_loops_own_clipping_is_recorded(mode, clip):
    model, optimizer, functions = mlp(), keras.optimizers.SGD(0.1), dict(vars(tf))

    @MODES[mode]
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = LOSS(y, model(x))
        gradients = tape.gradient(loss, model.trainable_variables)
        clipped = CLIPS[clip](gradients)
        optimizer.apply(clipped, model.trainable_variables)
        return norm_of(gradients), norm_of(clipped)

    norm_of = tf.linalg.global_norm
    with gradwatch.start() as run:
        run.watch(model, optimizer)
        before, after = np.array([step(*piece) for piece in PIECES]).T
    assert_series(stored(run), "grad_norm/unclipped", before)
    assert_series(stored(run), "grad_norm/total", after)
    assert all(vars(tf)[name] is function for name, function in functions.items())


def test_wrong_arguments_are_named():
    model, variable = mlp(), tf.Variable(1.0)
    with gradwatch.start() as run:
        with pytest.raises(TypeError, match="The model comes first"):
            run.watch(keras.optimizers.SGD(), model)
        with pytest.raises(TypeError, match="one Keras optimizer as `optimizer`, but got str"):
            run.watch(model, "adam")
        with pytest.raises(TypeError, match=r"order \(gradient, variable\)"):
            run.log_gradients([(variable, tf.constant(1.0))])


def test_a_watch_with_no_optimizer_and_no_gradients_says_so(said):
    with gradwatch.start() as run:
        run.watch(mlp())

    [warning] = said()
    assert "Pass the optimizer" in warning
    assert len(stored(run).records("parameters")) == 1


@eager_and_graph
def test_weights_that_are_initialized_again_are_noted_at_that_step(mode):
    model, optimizer = mlp(), keras.optimizers.SGD(0.1)
    with gradwatch.start() as run:
        run.watch(model, optimizer)
        step = make_step(model, optimizer, mode)
        for index, piece in enumerate(PIECES):
            if index == 3:
                model.get_layer("hidden").kernel.assign(np.random.default_rng(0).normal(size=(6, 12)))
            step(*piece)

    [note] = evidence(stored(run), "weights_reset")
    assert (note.step, list(note.data["cosines"])) == (3, ["hidden/kernel"])
    assert evidence(stored(run), "input_scale")[0].data["max_abs"] == np.abs(PIECES[0][0]).max()


def test_tracing_at_every_step_is_noted():
    variable, optimizer = tf.Variable([1.0]), keras.optimizers.SGD()
    with gradwatch.start() as run:
        run.watch({"w": variable}, optimizer)
        step = tf.function(lambda size: optimizer.apply([tf.constant([size])], [variable]))
        for size in range(1, 7):
            step(float(size))

    assert evidence(stored(run), "retracing")[-1].data["traces"] >= 6
    assert_series(stored(run), "grad_norm/total", range(1, 7))


def test_an_optimizer_that_never_steps_is_noted():
    model = mlp()
    with gradwatch.start() as run:
        run.watch(model, keras.optimizers.SGD())
        for _ in range(10):
            run.log({"train/loss": 1.0})

    note = evidence(stored(run), "optimizer_idle")[-1].data
    assert (note["steps"], note["optimizer_steps"], note["weights_changed"]) == (9, 0, False)


@pytest.mark.parametrize("training", [False, True])
def test_dropout_that_is_on_during_validation_is_noted(training):
    model = mlp(keras.layers.Dropout(0.5))
    with gradwatch.start() as run:
        run.watch(model, keras.optimizers.SGD())
        with run.validation("multiclass") as val:
            val.update(model(PIECES[0][0], training=training), PIECES[0][1])

    [note] = evidence(stored(run), "training_mode")
    assert note.data["layers"] == ({"dropout": "Dropout"} if training else {})


def test_variables_that_a_module_keeps_private_count_like_the_others():
    module, optimizer = tf.Module(), keras.optimizers.SGD()
    module._inner = tf.Module()
    module._inner._w, module.b = tf.Variable([1.0]), tf.Variable([1.0])
    with gradwatch.start() as run:
        run.watch(module, optimizer)
        optimizer.apply([tf.constant([3.0]), tf.constant([4.0])], [module._inner._w, module.b])

    assert_series(stored(run), "grad_norm/total", [5])
    assert_series(stored(run), "grad_norm/_inner/_w", [3])
