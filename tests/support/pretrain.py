"""Tiny trainers, alone and on real ranks."""

import contextlib
import os

import torch
import torch.distributed as dist

from skubench.benchmarks.pretrain.sharding import whole
from skubench.benchmarks.pretrain.sizing import Step
from skubench.benchmarks.pretrain.trainer import Trainer
from skubench.measure import ranks
from support.llm import TINY, tiny

LENGTH = 24


def model_file(folder):
    """The argument that chooses a tiny model."""
    (folder / "tiny.yaml").write_text("".join(f"{key}: {size}\n" for key, size in TINY.items()))
    return f"model={folder / 'tiny.yaml'}"


@contextlib.contextmanager
def own_process_group():
    """A lone trainer makes the default process group, which other tests must not inherit."""
    try:
        yield
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def trainer_for(model=None, batch=2, group=None, dtype=torch.float32, device="cpu", compiled=False):
    model, group = model or tiny(), group or ranks.Group()
    step = Step(model, model.layers, batch, LENGTH, group.size)
    return Trainer(step, torch.device(device), dtype, group, compiled)


def tokens_for(batch, seed=3):
    return torch.randint(TINY["vocab"], (batch, LENGTH + 1), generator=torch.Generator().manual_seed(seed))


def weights_of(trainer):
    return {name: whole(weight).detach().clone() for name, weight in trainer.decoder.named_parameters()}


def gradients_of(trainer):
    return {name: whole(gradient).float().clone() for name, gradient in trainer.gradients.items()}


def load(trainer, weights):
    """Give a lone trainer these weights."""
    with torch.no_grad():
        for name, weight in trainer.decoder.named_parameters():
            weight.to_local().copy_(weights[name])


def _one_rank(rank, size, models, folder):
    torch.set_num_threads(1)
    group = ranks.join(ranks.Rendezvous(rank, size, f"file://{folder}/ranks"), torch.device("cpu"))
    found = []
    for model in models:
        trainer = trainer_for(model, 1, group)
        before = weights_of(trainer)
        for seed in (1, 2):
            trainer.train_on(tokens_for(size, seed)[rank : rank + 1])
        found.append((before, gradients_of(trainer), weights_of(trainer)))
    if rank == 0:
        torch.save(found, folder / "found.pt")
    group.gather(None)
    os._exit(0)


def train_on_ranks(size, models, folder):
    """For each model: its first weights, and its gradients and weights after two steps."""
    torch.multiprocessing.spawn(_one_rank, (size, models, folder), nprocs=size)
    return torch.load(folder / "found.pt")
