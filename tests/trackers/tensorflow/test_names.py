import keras
import tensorflow as tf
from keras import layers

from gradwatch.trackers.recording.patches import patch
from gradwatch.trackers.tensorflow.paths import named_variables, paths_without_model


def paths(model):
    return [named.path for named in named_variables(model).values()]


def stack():
    inner = keras.Sequential([layers.Dense(2, use_bias=False)])
    recurrent = layers.Bidirectional(layers.SimpleRNN(2, use_bias=False))
    return keras.Sequential(
        [keras.Input((3, 2)), layers.Dense(2), layers.Dense(2, use_bias=False), inner, recurrent]
    )


def test_automatic_names_are_the_same_in_every_model_of_a_process_and_after_loading(tmp_path):
    first, second = stack(), stack()
    second.save(tmp_path / "model.keras")

    assert first.layers[0].name != second.layers[0].name
    assert paths(first) == paths(second) == paths(keras.models.load_model(tmp_path / "model.keras"))
    assert paths(first)[:5] == [
        "dense/kernel",
        "dense/bias",
        "dense_1/kernel",
        "sequential/dense/kernel",
        "bidirectional/forward_simple_rnn/simple_rnn_cell/kernel",
    ]


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = [layers.Dense(2, use_bias=False) for _ in range(2)]
        self.tied = self.encoder[0]
        self.twins = [layers.Dense(2, use_bias=False, name="twin") for _ in range(2)]
        self.temperature = self.add_weight(shape=())
        for layer in (*self.encoder, *self.twins):
            layer.build((None, 2))


def test_a_subclass_is_named_by_its_attributes_with_shared_layers_once_and_no_collision():
    expected = ["temperature", "encoder/0/kernel", "encoder/1/kernel", "twin/kernel", "twin_1/kernel"]

    assert paths(Subclassed()) == expected


def test_modules_and_mappings_are_named_by_their_keys():
    module = tf.Module()
    module.weights = [tf.Variable(1.0)]

    assert paths({"total": tf.Variable(0.0), "policy": module}) == ["total_", "policy/weights/0"]


def test_variables_with_no_model_lose_their_automatic_numbers():
    stack()
    model = keras.Sequential(
        [keras.Input((2,)), layers.Dense(2), layers.Dense(2), layers.Dense(1, name="head_2")]
    )

    assert paths_without_model(model.trainable_variables) == paths(model)
    assert paths_without_model([tf.Variable(1.0), tf.Variable(2.0)]) == ["Variable", "Variable_1"]


def test_patches_can_be_undone_in_the_order_in_which_they_were_made():
    class Thing:
        def value(self):
            return 1

    thing = Thing()
    undo_first = patch(thing, "value", lambda call: call() + 10)
    undo_second = patch(thing, "value", lambda call: call() + 100)
    assert thing.value() == 111
    undo_first()
    assert thing.value() == 101
    undo_second()
    assert vars(thing) == {}
