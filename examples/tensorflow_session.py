"""A `tf.compat.v1` graph, trained through a monitored session with a hook."""

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import gradwatch

v1 = tf.compat.v1
images, labels = load_digits(return_X_y=True)  # UCI handwritten digits, by E. Alpaydin and C. Kaynak
images = images / 16
rng = np.random.default_rng(0)

with tf.Graph().as_default(), gradwatch.start("examples", name="tensorflow-session") as run:
    x, y = v1.placeholder(tf.float32, (None, 64)), v1.placeholder(tf.int64, (None,))
    with v1.variable_scope("softmax", initializer=v1.zeros_initializer()):
        logits = x @ v1.get_variable("weights", (64, 10)) + v1.get_variable("bias", (10,))
    loss = v1.losses.sparse_softmax_cross_entropy(y, logits)
    optimizer = v1.train.AdamOptimizer(0.03)
    pairs = optimizer.compute_gradients(loss)
    train_op = optimizer.apply_gradients(pairs, v1.train.get_or_create_global_step())

    hook = gradwatch.SessionHook(run, train_op, values={"train/loss": loss}, gradients=pairs)
    with v1.train.MonitoredSession(hooks=[hook]) as session:
        for _ in range(200):
            chosen = rng.integers(1440, size=32)
            session.run(train_op, {x: images[chosen], y: labels[chosen]})
        with run.validation("multiclass") as val:
            val.update(session.run(logits, {x: images[1440:]}), labels[1440:])
    print(f"accuracy {val.result['accuracy']:.3f}")
