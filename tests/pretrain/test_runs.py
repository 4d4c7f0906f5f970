"""Planning the cases, and whole runs on real ranks."""

import random

import pytest

from skubench.benchmarks import pretrain
from skubench.benchmarks.pretrain.measure import scaling
from skubench.benchmarks.pretrain.sizing import Room, Step
from skubench.errors import InputError, Unsupported
from skubench.measure.plan import Machine, Span, plan_launches
from skubench.models import load_model
from support import H100, saved, skubench
from support.in_process import machine
from support.llm import TINY, tiny
from support.pretrain import model_file
from support.torchrun import two_agents

SHORT = ("benchmarks=pretrain", "pretrain.seq_len=16", "pretrain.warmup_s=0.01", "pretrain.duration_s=0.05")


def gpus(count=1, name=H100, memory_bytes=85_520_809_984, capability=(9, 0), **more):
    made = machine("cuda", count, name=name, memory_bytes=memory_bytes, compute_capability=capability)
    return Machine("cuda", made.devices, **more)


def planned(on, **settings):
    launches = plan_launches(pretrain.Config(**settings), on)
    return [(c["layers"], c["ranks"], c["nodes"]) for launch in launches for c in launch.cases]


def test_a_case_has_as_many_layers_as_fit():
    assert planned(gpus(8)) == [(10, 1, 1), (28, 8, 1)]
    assert planned(gpus(8, span=Span(nodes=2, ranks=16))) == [(32, 16, 2)]
    assert planned(gpus(memory_bytes=85_017_493_504)) == planned(gpus())  # as another driver reports it
    assert planned(gpus(), layers=4) == [(4, 1, 1)]


def test_one_more_layer_would_not_fit():
    draw, model = random.Random(17), load_model("llama3_8b")
    for _ in range(200):
        sizes, room = (
            (draw.randint(1, 4), draw.randint(2, 8192), draw.randint(1, 64)),
            draw.uniform(2e10, 2e11),
        )
        step = Step(model, 32, *sizes).within(Room(room, 2))
        assert step.needed_bytes() <= room or step.layers == 1
        assert Step(model, step.layers + 1, *sizes).needed_bytes() > room or step.layers == 32


@pytest.mark.parametrize(
    ("on", "settings", "error", "said"),
    [
        (gpus(), {"layers": 32}, Unsupported, "Lower pretrain.layers"),
        (gpus(), {"seq_len": [16384]}, Unsupported, "8,192 tokens at most"),
        (gpus(name="Tesla V100", capability=(7, 0)), {}, Unsupported, "no bf16"),
        (gpus(models={"odd": TINY | {"head_dim": 12}}), {}, Unsupported, "head_dim"),
        (gpus(), {"ranks": [2]}, InputError, "share_gpu"),
        (gpus(), {"batch": []}, InputError, "at least one"),
        (gpus(span=Span(2, 2, shares_device=True)), {}, Unsupported, "share_gpu"),
    ],
)
def test_what_cannot_run_is_refused_before_it_starts(on, settings, error, said):
    with pytest.raises(error, match=said):
        planned(on, **settings)


def test_a_slow_rank_is_told_from_a_slow_network():
    assert scaling(1.0, [0.5, 0.5, 1.0, 0.5]) == {
        "scaling_efficiency": 0.5,
        "communication_share": 0,
        "slowest_rank_ratio": 2,
    }
    assert list(scaling(1.0, [0.5] * 4).values()) == [0.5, 0.5, 1]


def figures(results, ranks):
    return {m["metric"]: m for m in results["measurements"] if m["case"]["ranks"] == ranks}


def test_one_rank_and_two(tmp_path):
    done = skubench(*SHORT, model_file(tmp_path), "pretrain.ranks=[1,2]", f"output_dir={tmp_path}")
    assert done.returncode == 0, done.stdout + done.stderr
    results = saved(tmp_path)
    assert all(m["verified"] for m in results["measurements"])
    for ranks in (1, 2):
        own = figures(results, ranks)
        per_token = own["tflops"]["value"] * 1e12 * ranks / own["tokens_per_s"]["value"]
        assert per_token == pytest.approx(Step(tiny(), 2, 1, 16).flops / 16, rel=1e-4)
    assert own.keys() - figures(results, 1).keys() == scaling(1, [1]).keys()
    details = own["tflops"]["details"]
    assert details["alone_ms"][details["slowest_rank"]] == max(details["alone_ms"])


def test_it_spans_nodes(tmp_path):
    codes, outputs = two_agents([1, 1], *SHORT, model_file(tmp_path), f"output_dir={tmp_path}")
    assert codes == [0, 0], outputs
    headline = figures(saved(tmp_path), 2)["tflops"]
    assert headline["verified"] and headline["case"]["nodes"] == 2
    assert headline["traits"]["scope"] == "cluster"
