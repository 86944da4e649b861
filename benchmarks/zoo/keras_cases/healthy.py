"""Healthy runs, most of which look ill."""

import time
from typing import Any

import keras
import tensorflow as tf
from keras.optimizers import schedules

from ..cases import Trial, case
from .loop import Training, each_epoch, make_optimizer


@case(None, ("conv", "transformer"))
def biases_with_no_gradient_by_construction(trial: Trial) -> None:
    Training(trial).train()


@case(None, ("language",))
def sparse_embeddings(trial: Trial) -> None:
    Training(trial).train()


@case(None)
def warm_up_and_decay_to_zero(trial: Trial) -> None:
    t = Training(trial)
    schedule = schedules.CosineDecay(0.0, 210, warmup_target=t.rate, warmup_steps=150)
    t.optimizer = make_optimizer(trial.optimizer, schedule)
    t.train(360)


@case(None)
def cosine_restarts(trial: Trial) -> None:
    t = Training(trial)
    t.optimizer = make_optimizer(trial.optimizer, schedules.CosineDecayRestarts(t.rate, 100, t_mul=1.0))
    t.train(360)


@case(None, ("mlp", "conv", "regression"))
def backbone_frozen_then_unfrozen(trial: Trial) -> None:
    t = Training(trial)
    for trainable in (False, True):
        for layer in t.model.layers[:-1]:
            layer.trainable = trainable
        t.optimizer = make_optimizer(trial.optimizer, t.rate)
        t.fit(180, passes=3)


@case(None)
def gradient_accumulation(trial: Trial) -> None:
    t = Training(trial)
    t.optimizer = make_optimizer(trial.optimizer, t.rate, gradient_accumulation_steps=4)
    t.train(480)


@case(None, ("mlp", "regression"))
def loss_scaling_overflows(trial: Trial) -> None:
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        t = Training(trial)
        t.optimizer = keras.optimizers.LossScaleOptimizer(t.optimizer, 2.0**24, dynamic_growth_steps=20)
        t.fit()
    finally:
        keras.mixed_precision.set_global_policy("float32")


@case(None, ("regression",), ("adam", "adamw", "rmsprop"))
def negative_loss(trial: Trial) -> None:
    t = Training(trial)

    def negative_correlation(y: Any, outputs: Any) -> Any:
        return keras.losses.cosine_similarity(tf.transpose(y), tf.transpose(outputs))[0]

    t.criterion = negative_correlation
    t.train(passes=0)


@case(None, ("mlp",))
def converged_near_zero(trial: Trial) -> None:
    t = Training(trial, rate=2)
    t.data.keep(t.data.y < 2)
    t.data.held_x, t.data.held_y = t.data.held_x[t.data.held_y < 2], t.data.held_y[t.data.held_y < 2]
    t.train(900)


@case(None, ("mlp", "regression"))
def very_small_batches(trial: Trial) -> None:
    t = Training(trial, rate=0.1 if trial.optimizer == "sgd" else 0.5)
    t.batch_size = 2 - trial.seed % 2
    t.train(1200)


@case(None, ("mlp", "conv"))
def pauses_for_validation_and_checkpoints(trial: Trial) -> None:
    Training(trial).fit(passes=3, callbacks=[each_epoch(lambda: time.sleep(2))])


@case(None)
def twenty_steps(trial: Trial) -> None:
    Training(trial).train(20, passes=2)
