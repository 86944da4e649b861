"""Files from the real writers of TensorFlow 1 and 2 and of Keras."""

import json

import keras
import numpy as np
import tensorflow as tf
from support.event_files import imported
from tensorboard.plugins.hparams import api as hp

import gradwatch


def test_keras_events_csv_and_history_give_the_same_series(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, activation="softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    x, y, logs = np.eye(2), np.arange(2), tmp_path / "logs"
    logs.mkdir()
    callbacks = [
        keras.callbacks.TensorBoard(logs / "events", histogram_freq=1),
        keras.callbacks.CSVLogger(logs / "table.csv"),
    ]
    history = model.fit(x, y, epochs=3, validation_data=(x, y), callbacks=callbacks, verbose=0).history
    (logs / "lists.json").write_text(json.dumps(history))

    runs = imported(logs)
    assert set(runs) == {"events", "table", "lists"}
    names = {"train/loss": "loss", "train/accuracy": "accuracy", "val/loss": "val_loss"}
    for run in gradwatch.open().runs():
        for name, key in names.items():
            assert runs[run.name][name] == list(enumerate(history[key]))
            assert run.meta(name)["axis"] == "epoch"
    run = gradwatch.open().run("events")
    assert run.meta("val/loss_vs_iterations") == {"tag": "evaluation_loss_vs_iterations"}
    assert sorted(sum(record.data["counts"]) for record in run.records("histogram")) == [2] * 3 + [4] * 3


def test_tensorflow_2_summaries(tmp_path):
    with tf.summary.create_file_writer(str(tmp_path / "run")).as_default():
        hp.hparams({"units": 16, "dropout": 0.5, "norm": True})
        for step in range(40):
            tf.summary.scalar("reward", step / 4, step)
        tf.summary.scalar("broken", float("inf"), 1)
        for dtype in (tf.float16, tf.bfloat16, tf.float64, tf.int32):
            tf.summary.write(dtype.name, tf.constant(3, dtype), 1)
        for step in range(2):
            tf.summary.image("digits", np.ones((2, 3, 4, 1)), step)
            tf.summary.text("table", [["a", "b"], ["c", "d"]], step)
        tf.summary.audio("beep", np.zeros((1, 8, 1), np.float32), 8000, 0)
        tf.summary.flush()

    report = gradwatch.import_logs(tmp_path / "run")
    assert report.left_out == {"audio": 1}
    assert imported(tmp_path / "run")["run"] == {
        "reward": [(step, step / 4) for step in range(40)],
        "broken": [(1, np.inf)],
        **{name: [(1, 3)] for name in ("float16", "bfloat16", "float64", "int32")},
    }
    run = gradwatch.open().run("run")
    assert run.config == {"units": 16, "dropout": 0.5, "norm": True}
    assert run.record_steps("image") == {"digits/0": [0, 1], "digits/1": [0, 1]}
    assert run.records("image")[0].data == {"format": "png", "width": 4, "height": 3}
    assert [record.data["text"] for record in run.records("text")] == ["a | b\nc | d"] * 2


def test_tensorflow_1_merged_summaries(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, ())
        v1.summary.scalar("loss", x)
        with v1.name_scope("stats"):
            v1.summary.scalar("twice", 2 * x)
        scalars = v1.summary.merge_all()
        others = v1.summary.merge(
            [v1.summary.histogram("h", [x, x + 1]), v1.summary.text("t", tf.constant("hi"))]
        )
        with v1.summary.FileWriter(str(tmp_path / "run"), graph) as writer:
            writer.add_session_log(v1.SessionLog(status=v1.SessionLog.START), 0)
            for step in range(50):
                writer.add_summary(session.run(scalars, {x: step}), step)
            for step in range(2):  # the writer strips the plugin's name from the second
                writer.add_summary(session.run(others, {x: 3}), step)

    assert imported(tmp_path / "run")["run"] == {
        "train/loss": [(step, step) for step in range(50)],
        "stats/twice": [(step, 2 * step) for step in range(50)],
    }
    run = gradwatch.open().run("run")
    assert (len(run.attempts()), run.record_steps("text")) == (1, {"t": [0, 1]})
    bins = run.records("histogram")[0].data
    assert (bins["edges"][0], bins["edges"][-1], sum(bins["counts"])) == (3, 4, 2)
