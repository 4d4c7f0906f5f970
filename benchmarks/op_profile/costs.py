"""The least work that each heavy operation must do, from its shapes alone."""

from typing import NamedTuple

from ..llm.workload import Workload


class Cost(NamedTuple):
    flops: float
    bytes: float  # each input read once, and each output written once


def _expert_costs(work: Workload, rows: int, fed: int) -> dict[str, Cost]:
    """In one layer. Here `gate_up` includes the SwiGLU."""
    model, value = work.model, work.value_size
    choices, matrix = rows * model.active_experts, model.hidden * model.intermediate
    used = work.experts_used if work.experts_used and rows == work.batch else model.experts_reached(rows)
    weights, between = used * matrix * work.weight_size, choices * model.intermediate * fed
    routed = (rows + model.experts) * model.hidden + rows * model.experts
    return {
        "router": Cost(2 * rows * model.hidden * model.experts, routed * value),
        "gate_up": Cost(4 * choices * matrix, 2 * weights + rows * model.hidden * fed + between),
        "down": Cost(2 * choices * matrix, weights + between + choices * model.hidden * value),
        "combine": Cost(0, (choices + rows) * model.hidden * value),
    }


def step_costs(work: Workload, backend: str, joined: bool = False) -> dict[str, Cost]:
    """By type of operation, summed over the layers, for the step that ends `work`.

    `joined` says that `gate_up` includes the SwiGLU.
    """
    model, value = work.model, work.value_size
    prefill = work.output_len == 1
    rows = work.batch * (work.input_len if prefill else 1)
    fed = work.weight_size if backend == "fused" else value  # bytes in a linear layer's input
    queries, keys = model.heads * model.head_dim, model.kv_heads * model.head_dim

    layer = {
        role: Cost(2 * rows * k * n, k * n * work.weight_size + rows * (k * fed + n * value))
        for role, (k, n) in model.linear_shapes().items()
    }
    layer["norm"] = Cost(0, 2 * rows * model.hidden * (3 * value + fed))
    if model.experts:
        layer |= _expert_costs(work, rows, fed)
    elif joined:
        flops, moved = layer["gate_up"]
        layer["gate_up"] = Cost(flops, moved - rows * model.intermediate * (2 * value - fed))
    else:
        layer["swiglu"] = Cost(0, rows * model.intermediate * (2 * value + fed))
    if model.head_norms:
        layer["head_norm"] = Cost(0, 2 * rows * (queries + keys) * value)
    if prefill:
        pairs = work.batch * work.attended(work.input_len)
        layer["attention"] = Cost(4 * queries * pairs, 2 * rows * (queries + keys) * value)
        layer["rotary"] = Cost(0, rows * ((2 * queries + 2 * keys) * value + 2 * keys * work.cache_size))
    else:
        context = work.batch * work.mean_context
        layer["attention"] = Cost(
            4 * queries * context, 2 * context * keys * work.cache_size + rows * queries * (value + fed)
        )
    head_values = work.head_parameters + work.batch * (model.hidden + model.vocab)
    costs = {op: Cost(cost.flops * model.layers, cost.bytes * model.layers) for op, cost in layer.items()}
    return costs | {"lm_head": Cost(2 * work.batch * work.head_parameters, head_values * value)}
