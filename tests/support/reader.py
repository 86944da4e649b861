"""What a reader of the manual has at hand: a model, some data, and earlier runs.

The manual's examples use these names without defining them. Each is made when first used.
"""

import importlib

import numpy as np

import gradwatch

MODULES = {"gradwatch": "gradwatch", "np": "numpy", "torch": "torch", "keras": "keras", "tf": "tensorflow"}


class Reader(dict):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.x = rng.normal(size=(48, 8)).astype(np.float32)
        self.y = self.x[:, :3].argmax(axis=1)
        self.is_keras_page = False
        for lr in (0.1, 0.01):
            for seed in range(3):
                name = "mlp" if (lr, seed) == (0.1, 0) else None
                with gradwatch.start("digits", name=name, config={"lr": lr, "seed": seed}) as run:
                    run.log_gradients({"weight": np.ones(3)})
                    with run.validation("multiclass") as val:
                        val.update(self.x[:, :3] + rng.normal(size=(48, 3)), self.y)

    def run(self, code):
        if "gradwatch.show(" in code:
            from IPython.core.interactiveshell import InteractiveShell

            InteractiveShell.instance()
        if "Session(" in code:
            self.make_graph()
        if "run" in self and self["run"]._recorder.life.finished:
            del self["run"]
        self.is_keras_page |= "model.fit(" in code.replace("keras_model", "") or "tf." in code
        for name in sorted(self._names_in(compile(code, "<manual>", "exec"))):
            if name in MODULES or hasattr(self, f"make_{name}"):
                self.provide(name)
        exec(code, self)

    def provide(self, name):
        if name not in self:
            self[name] = (
                importlib.import_module(MODULES[name]) if name in MODULES else getattr(self, f"make_{name}")()
            )
        return self[name]

    def _names_in(self, code):
        inner = [self._names_in(part) for part in code.co_consts if hasattr(part, "co_names")]
        return set(code.co_names).union(*inner)

    def make_model(self):
        if self.is_keras_page:
            return self.make_keras_model()
        import torch

        return torch.nn.Linear(8, 3)

    def make_keras_model(self):
        import keras

        model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(3)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        return model

    def make_optimizer(self):
        if self.is_keras_page:
            import keras

            return keras.optimizers.SGD()
        import torch

        return torch.optim.SGD(self.provide("model").parameters(), 0.1)

    def make_loader(self):
        import torch

        return list(zip(torch.tensor(self.x).split(20), torch.tensor(self.y).split(20), strict=True))

    make_train_loader = make_val_loader = make_loader

    def make_train(self):
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices((self.x, self.y)).batch(20)

    make_valid = make_dataset = make_train

    def make_train_step(self):
        import tensorflow as tf

        model, optimizer = self.provide("model"), self.provide("optimizer")

        def train_step(x, y):
            with tf.GradientTape() as tape:
                loss = model.loss(y, model(x))
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            return loss

        return train_step

    def make_graph(self):
        """A graph for a `Session` loop, which stays the default one."""
        import tensorflow.compat.v1 as tf

        self.entered = tf.Graph().as_default()
        self.entered.__enter__()
        variable = tf.get_variable("weight", (3,))
        loss = tf.reduce_sum(variable**2)
        optimizer = tf.train.GradientDescentOptimizer(0.1)
        pairs = optimizer.compute_gradients(loss)
        self.update(loss=loss, pairs=pairs, gradients=[pairs[0][0]], variables=[variable], feed={})
        self.update(train_op=optimizer.apply_gradients(pairs), merged=tf.summary.scalar("norm", loss))

    def make_criterion(self):
        import torch

        return torch.nn.functional.cross_entropy

    make_cross_entropy = make_criterion

    def make_loss(self):
        return 1.0

    def make_names(self):
        return ["cat", "dog", "bird"]

    def make_run(self):
        return gradwatch.start("manual")

    def make_view(self):
        return gradwatch.open().run("mlp")
