"""Keras's `fit`: one callback records losses, gradients and whole-set validation."""

import keras
from sklearn.datasets import load_digits

import gradwatch

images, labels = load_digits(return_X_y=True)  # UCI handwritten digits, by E. Alpaydin and C. Kaynak
config = {"lr": 0.01, "hidden": 64, "seed": 0}
keras.utils.set_random_seed(config["seed"])

model = keras.Sequential(
    [
        keras.layers.Dense(config["hidden"], activation="relu", name="hidden"),
        keras.layers.Dense(10, activation="softmax", name="head"),
    ]
)
model.compile(keras.optimizers.Adam(config["lr"]), "sparse_categorical_crossentropy", metrics=["accuracy"])

with gradwatch.start("examples", name="keras-fit", config=config) as run:
    callback = gradwatch.KerasCallback(run)
    model.fit(images / 16, labels, epochs=5, validation_split=0.2, callbacks=[callback], verbose=2)
