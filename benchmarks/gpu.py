"""What `watch` and `log` cost on a GPU: python -m benchmarks.gpu [MODEL ...]

One model is trained in blocks of steps, which take turns: untracked, with the norm and the loss read by hand
with `.item()`, and tracked. A figure is the median turn. The weights are random, so nothing is downloaded.
"""

import argparse
import tempfile
import time
from functools import partial
from statistics import median

import torch
import transformers
from torch import nn

import gradwatch
from gradwatch.trackers.gradients import DEFAULT_EVERY

from .speed.report import print_table

WARM_UP = 20  # steps of each new run, for the checks that are made once
MUTED = ["not_learning", "gpu_idle", "optimizer_settings"]  # true of these trainings, and beside the point


class LowRank(nn.Module):
    """LoRA around a frozen layer."""

    def __init__(self, layer, rank=16):
        super().__init__()
        inputs, outputs = layer.weight.shape[:: -1 if isinstance(layer, nn.Linear) else 1]
        self.layer = layer
        self.down = nn.Linear(inputs, rank, bias=False, dtype=layer.weight.dtype)
        self.up = nn.Linear(rank, outputs, bias=False, dtype=layer.weight.dtype)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.layer(x) + self.up(self.down(x))


def with_lora(model):
    model.requires_grad_(False)
    for parent in list(model.base_model.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear | transformers.Conv1D):
                setattr(parent, name, LowRank(child))
    return model


def resnet(smoke):
    config = transformers.ResNetConfig(num_labels=1000, **({"depths": [1] * 4} if smoke else {}))
    model = transformers.ResNetForImageClassification(config).to(memory_format=torch.channels_last)
    count, size = (2, 32) if smoke else (128, 224)
    images = torch.randn(count, 3, size, size).contiguous(memory_format=torch.channels_last)
    return model, {"pixel_values": images, "labels": torch.randint(1000, (count,))}


def language(kind, smoke, lora=False):
    if kind == "gpt2":
        tiny = {"n_layer": 1, "n_embd": 24, "vocab_size": 64} if smoke else {"vocab_size": 50304}
        config, dtype, count = transformers.GPT2Config(**tiny), torch.float32, 8
    else:
        sizes = (64, 64, 1, 64) if smoke else (2048, 5632, 22, 32000)
        names = ("hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size")
        config = transformers.LlamaConfig(num_key_value_heads=4, **dict(zip(names, sizes, strict=True)))
        dtype, count = torch.bfloat16, 4
    model = transformers.AutoModelForCausalLM.from_config(config).to(dtype)
    tokens = torch.randint(config.vocab_size, (count, 8 if smoke else 1024))
    return with_lora(model) if lora else model, {"input_ids": tokens, "labels": tokens, "use_cache": False}


MODELS = {
    "resnet50": resnet,
    "gpt2": partial(language, "gpt2"),
    "gpt2-lora": partial(language, "gpt2", lora=True),
    "llama1b": partial(language, "llama"),
    "llama1b-lora": partial(language, "llama", lora=True),
}
LOOPS = ("plain", "compiled", "clipped")


class Training:
    def __init__(self, name, loop, device):
        self.name, self.loop, self.device = name, loop, device
        with torch.device(device):
            self.model, self.batch = MODELS[name](smoke=device == "cpu")
        self.trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, 1e-5, fused=True)
        self.forward = torch.compile(self.model) if loop == "compiled" else self.model
        self.timed(5)

    def step(self, by_hand=False, run=None):
        self.optimizer.zero_grad()
        with torch.autocast(self.device, torch.bfloat16):
            loss = self.forward(**self.batch).loss
        # Three whole forms, since the tracker measures less where `step` directly follows `backward`.
        if self.loop == "clipped":
            loss.backward()
            norm = nn.utils.clip_grad_norm_(self.trained, 1.0)
            self.optimizer.step()
        elif by_hand:
            loss.backward()
            norm = nn.utils.get_total_norm([parameter.grad for parameter in self.trained])
            self.optimizer.step()
        else:
            loss.backward()
            self.optimizer.step()
        if by_hand:
            norm.item(), loss.item()
        if run:
            run.log({"train/loss": loss})

    def timed(self, count, **how):
        """Seconds a step, and the peak of the card's memory."""
        if on_card := self.device == "cuda":
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        began = time.perf_counter()
        for _ in range(count):
            self.step(**how)
        if on_card:
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / count, torch.cuda.max_memory_allocated() if on_card else 1


def measure(training, turns):
    warm_up, block = (2, 2) if training.device == "cpu" else (WARM_UP, DEFAULT_EVERY)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(turns):
            (plain, peak), (by_hand, _) = training.timed(block // 2), training.timed(block // 2, by_hand=True)
            with gradwatch.start(db=f"{folder}/runs.db", mute=MUTED) as run:
                run.watch(training.model, training.optimizer)
                first, first_peak = training.timed(warm_up, run=run)
                tracked, later_peak = training.timed(block, run=run)
            stored = gradwatch.open(f"{folder}/runs.db").run(run.id).series("grad_norm/total")
            assert len(stored) == warm_up + block
            more = [(ratio - 1) * 100 for ratio in (by_hand / plain, tracked / plain)]
            rows.append((plain, *more, (first - plain) * warm_up, max(first_peak, later_peak) / peak))
    plain, by_hand, tracked, once, peaks = zip(*rows, strict=True)
    return [
        training.name,
        training.loop,
        str(len(training.trained)),
        median(plain) * 1e3,
        f"{median(by_hand):+.1f}",
        f"{median(tracked):+.1f} ({min(tracked):+.1f} to {max(tracked):+.1f})",
        f"{median(once):.2f}",
        f"{(max(peaks) - 1) * 100:+.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description="Measure `watch` and `log` on a GPU.")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)} (default: all)")
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=LOOPS)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--smoke", action="store_true", help="tiny models on the CPU, to check the benchmark")
    given = parser.parse_args()
    if unknown := set(given.models) - set(MODELS):
        parser.error(f"unknown models: {', '.join(unknown)}")
    if not (given.smoke or torch.cuda.is_available()):
        parser.error("this needs a CUDA GPU")
    device, card = ("cpu", "the CPU") if given.smoke else ("cuda", torch.cuda.get_device_name())
    cases = [(name, loop) for name in given.models or MODELS for loop in given.loops]
    header = ["model", "loop", "tensors", "ms a step", "% more by hand", "% more tracked"]
    header += ["s more at the start", "% more memory"]
    rows = (measure(Training(*case, device), given.turns) for case in cases)
    print_table(f"`watch` and `log` on {card}, torch {torch.__version__}", header, rows)


if __name__ == "__main__":
    main()
