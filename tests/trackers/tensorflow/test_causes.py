"""Real Keras mistakes get their one cause and their line. Sound uses of the same things get no alarm."""

# ruff: noqa: E501 - a case is easiest to read on one line

import re
from pathlib import Path

import pytest
import tensorflow as tf
from support.keras_mistakes import BINARY as B
from support.keras_mistakes import CLASSIFIER as C
from support.keras_mistakes import LANGUAGE_MODEL as L
from support.keras_mistakes import LOOP as T
from support.keras_mistakes import REGRESSOR as R
from support.mistakes import alarms_of, edited, run_script

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOSS, CRITERION = '"categorical_crossentropy"', "criterion(y, logits)"
ONE_HOT, SEVERAL = "keras.utils.to_categorical(labels)", "(x[:, :4] > 0) * 1.0"
SORTED = ("rng.integers(0, 4, 640)", "np.sort(rng.integers(0, 4, 640))")
BY_HAND = "tf.reduce_mean(tf.reduce_sum(tf.one_hot(y, 3) * tf.math.log(tf.nn.softmax(logits) + 1e-7), 1))"
NORMALIZED = ("model.add(Dropout(0.1))", "model.add(BatchNormalization())", "y = k", "x = x / 10 + 3\ny = k")
SPLIT = ("shuffle=True,", "validation_split=0.2,")
PADDED = ("tokens = ", "text[np.arange(13) >= rng.integers(3, 13, (256, 1))] = 0\ntokens = ")
KERAS_2 = ("import keras\n", "import tf_keras as keras\n", "from keras", "from tf_keras")
EAGER = ("@tf.function\n", "", "range(3)", "range(1)")

# For each mistake: its kind, a part of the line to change, and the script.
MISTAKES = {
    "softmax of one unit": ("softmax_axis", "Dense(1", edited(B, '"sigmoid"', '"softmax"')),
    "a percentage of 0": ("bad_targets", "compile", edited(R, '"mse"', '"mape"')),
    "logits in Keras 2": ("missing_activation", "loss=", edited(C, *KERAS_2, 'model.add(Activation("softmax"))', "")),
    "ReLU before the softmax": ("output_range", "Dense(4", edited(C, "Dense(4)", 'Dense(4, activation="relu")')),
    "a sigmoid for one class of four": ("wrong_loss", "sigmoid", edited(C, '"softmax"', '"sigmoid"')),
    "squared error for indices": ("wrong_loss", "mse", edited(C, LOSS, '"mse"', ONE_HOT, "labels[:, None]")),
    "absolute error for labels": ("wrong_loss", "mae", edited(B, '"binary_crossentropy"', '"mae"')),
    "a binary loss for amounts": ("wrong_loss", "compile", edited(R, '"mse"', '"binary_crossentropy"')),
    "three units for one amount": ("broadcast", "compile", edited(R, "Dense(1)", "Dense(3)", "inputs, targets", "inputs, targets[:, None]")),
    "softmax in hidden layers": ("vanishing_gradients", "Dense(32", edited(C, '"relu"', '"softmax"')),
    "no activations": ("no_nonlinearity", "Dense(48", edited(R, ', "tanh"', "")),
    "accuracy of amounts": ("wrong_metric", "metrics", edited(R, '"mse"', '"mse",\n    metrics=["accuracy"]')),
    "a split of sorted data": ("sorted_batches", "validation_split", edited(C, *SORTED, *SPLIT, "0.2", "0.3")),
    "training data as validation": ("validation_leak", "validation_data", edited(B, "32, 6, 0, [tracker]", "8, 1, 0, [tracker], validation_data=(train[::-1], sick[599::-1])")),
    "a NaN in a late batch": ("non_finite_data", "fit", edited(B, "train =", "table[599, 2] = np.nan\ntrain =", "[tracker]", "[tracker], shuffle=False")),
    "decay by batches": ("schedule", "ExponentialDecay", edited(C, "0.003", "keras.optimizers.schedules.ExponentialDecay(0.003, 1, 0.5)")),
    "all frozen": ("frozen_layers", "trainable", edited(C, "model.compile(", "model.trainable = False\nmodel.compile(")),
    "stale statistics": ("stale_batch_norm", "BatchNormalization", edited(C, *NORMALIZED, *SPLIT)),
    "no causal mask": ("future_leak", "MultiHeadAttention", edited(L, ", use_causal_mask=True", "")),
    "padding that is counted": ("counted_padding", "compile", edited(L, *PADDED)),
    "softmax twice in a graph": ("double_activation", "tf.nn.softmax(", edited(T, "model(x, training=True)", "tf.nn.softmax(model(x, training=True))", CRITERION, "tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))")),
    "no minus": ("wrong_loss", "tf.math.log", edited(T, CRITERION, BY_HAND)),
    "no training=True": ("training_in_eval_mode", "model(x)", edited(T, *EAGER, "model(x, training=True)", "model(x)")),
    "swapped arguments": ("wrong_loss", "categorical_crossentropy", edited(T, *EAGER, CRITERION, "tf.reduce_mean(keras.losses.categorical_crossentropy(tf.nn.softmax(logits), tf.one_hot(y, 3)))")),
}  # fmt: skip

SOUND = {
    "classifier that is sorted, and shuffled by fit": edited(C, *SORTED),
    "softmax that Keras sets aside": edited(C, LOSS, "keras.losses.CategoricalCrossentropy(from_logits=True)"),
    "several labels": edited(C, ONE_HOT, SEVERAL, LOSS, '"binary_crossentropy"', '"softmax"', '"sigmoid"', '"accuracy"', '"binary_accuracy"'),
    "quick statistics": edited(C, *NORMALIZED, *SPLIT, "Normalization()", "Normalization(momentum=0.8)"),
    "a frozen random layer": edited(C, "model.compile(", "model.layers[0].trainable = False\nmodel.compile("),
    "raw inputs that the model scales": edited(B, "train =", "table = table * 200 + 50\ntrain =", "(inputs)\n", "(layers.Rescaling(1 / 200)(inputs))\n"),
    "padding that is masked": edited(L, *PADDED, "(21, 16)", "(21, 16, mask_zero=True)", "layers.TimeDistributed", "", "h = layers.Add", "# "),
    "cross-entropy by hand": edited(T, CRITERION, "-" + BY_HAND),
}  # fmt: skip


# Tracing costs far more than one eager epoch, so only these are run as they stand.
TRACED = ("softmax of one unit", "logits in Keras 2", "stale statistics", "softmax twice in a graph")


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gets_one_finding_with_its_cause_and_line(request, tmp_path, name):
    kind, text, script = MISTAKES[name]
    if name not in TRACED:
        script = re.sub(r"(epochs=|range\(|, (?:16|32), )\d+(?=, 0|,\s|\):)", r"\g<1>1", script)
        request.addfinalizer(lambda: tf.config.run_functions_eagerly(False))
        tf.config.run_functions_eagerly(True)
    _, view = run_script(tmp_path, script)

    alarms = alarms_of(view)
    assert [finding.kind for finding in alarms] == [kind]
    (finding,) = alarms
    path, _, number = finding.location.rpartition(":")
    assert Path(path) == tmp_path / "train.py"
    assert finding.line == script.splitlines()[int(number) - 1].strip()
    assert text in finding.line


@pytest.mark.parametrize("script", SOUND.values(), ids=SOUND)
def test_a_sound_program_gets_no_alarm(tmp_path, caplog, script):
    _, view = run_script(tmp_path, script)

    assert alarms_of(view) == []
    assert view.records("evidence", "loss_term")
    assert [each.getMessage() for each in caplog.records if each.name == "gradwatch"] == []
