"""A Keras training that survives being stopped. Press Ctrl-C, run it again, and it stays one run."""

import keras
from sklearn.datasets import load_digits

import gradwatch

images, labels = load_digits(return_X_y=True)  # UCI handwritten digits, by E. Alpaydin and C. Kaynak
keras.utils.set_random_seed(0)

model = keras.Sequential(
    [keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")]
)
model.compile("adam", "sparse_categorical_crossentropy")

with gradwatch.start("examples", name="keras-resume", resume=True) as run:
    # The callback sees that the optimizer was restored, and supersedes what was logged after its backup.
    callbacks = [keras.callbacks.BackupAndRestore("backup"), gradwatch.KerasCallback(run)]
    model.fit(images / 16, labels, epochs=10, validation_split=0.2, callbacks=callbacks, verbose=2)
