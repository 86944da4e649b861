"""A GradientTape loop inside `tf.function`."""

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

import gradwatch

images, labels = load_digits(return_X_y=True)  # UCI handwritten digits, by E. Alpaydin and C. Kaynak
keras.utils.set_random_seed(0)
examples = tf.data.Dataset.from_tensor_slices(((images / 16).astype("float32"), labels))
training, validation = examples.take(1440).shuffle(1440).batch(32), examples.skip(1440).batch(128)

model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10)])
optimizer = keras.optimizers.Adam(0.01)
criterion = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = criterion(y, model(x, training=True))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


with gradwatch.start("examples", name="tensorflow-tape") as run:
    run.watch(model, optimizer)  # before the first call of train_step, which traces it
    for _ in range(5):
        for x, y in run.batches(training):
            run.log({"train/loss": train_step(x, y)})
        with run.validation("multiclass") as val:
            for x, y in validation:
                logits = model(x)
                val.update(logits, y, loss=criterion(y, logits))
        print(f"step {run.step}: accuracy {val.result['accuracy']:.3f}")
