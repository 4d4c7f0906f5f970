"""The table of the nodes that have several runs."""

from collections.abc import Sequence

from skubench.judge.nodes import Node
from skubench.report.model import Cell, Column, Table, Tone, number_column, text_column

_BARS = "▁▂▃▄▅▆▇█"
_LEAST_RANGE = 0.1  # of the bars, so that noise looks flat
_MAX_BARS = 20


def _bars(shares: Sequence[float]) -> str:
    shares = shares[-_MAX_BARS:]
    top = max(shares)
    step = max(top - min(shares), _LEAST_RANGE) / (len(_BARS) - 1)
    return "".join(_BARS[-1 - round((top - share) / step)] for share in shares)


def _change(shares: Sequence[float]) -> str:
    return f"{round(shares[-1], 3) - 1:+.1%}"  # rounded first, so that none reads -0.0%


def _tone(node: Node) -> Tone:
    return "warn" if any(finding.code == "steady_decline" for finding in node.findings) else ""


def trend_table(nodes: Sequence[Node], most: int | None = None) -> Table:
    """The declining nodes come first, and then those that have lost the most."""
    having = [(node, node.trend) for node in nodes if node.trend]
    shown = sorted(having, key=lambda pair: (not _tone(pair[0]), pair[1].shares[-1]))[:most]
    return Table(
        [
            text_column("node", [node.hostname for node, _ in shown]),
            number_column("runs", [f"{len(trend.shares):,}" for _, trend in shown]),
            text_column("since", [trend.started[0][:10] for _, trend in shown], "main"),
            Column("trend", [Cell(_bars(trend.shares), _tone(node)) for node, trend in shown], numeric=False),
            Column(
                "change",
                [Cell(_change(trend.shares), _tone(node)) for node, trend in shown],
            ),
            text_column("in", [trend.subject for _, trend in shown], "main"),
        ],
        notes=[Cell(f"These are {len(shown)} of the {len(having):,} nodes with several runs.", "muted")]
        * (len(shown) < len(having)),
    )
