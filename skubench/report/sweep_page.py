"""One page and one CSV file for all the runs of a sweep."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from skubench.judge.verdict import worst
from skubench.report import exports, overview, summary
from skubench.report.outputs import PAGE_FILE
from skubench.report.overview import Bar, BarChart
from skubench.report.page import render
from skubench.report.points import DataPoint, collect, grouped, is_believable, slowest_first, without
from skubench.report.privacy import secret_filter, without_secrets
from skubench.report.sweep import Job, sweep_remarks, sweep_table
from skubench.report.tables import evenly_spaced
from skubench.results import case_key
from skubench.text import files, labels

SWEEP_PAGE, SWEEP_CSV = "sweep.html", "sweep.csv"
_CHARTS_PER_BENCHMARK = 6


def _bar(label: str, points: Sequence[DataPoint]) -> Bar:
    row = slowest_first(list(points))[0].headline
    return Bar(label, row.value or 0, labels.format_metric(row.metric, row.value), overview.tone_of_row(row))


def _charts_of(found: Sequence[tuple[int, DataPoint]], jobs: Sequence[Job]) -> Iterator[BarChart]:
    """A chart for each case that runs share, but for the settings in which they differ.

    `found` holds the points of one benchmark and metric, each with the number of its job.
    """
    by_job = grouped(found, lambda pair: pair[0]).values()
    keys = dict.fromkeys(key for _, point in found for key in point.case)
    values = {key: [{point.case.get(key) for _, point in job} for job in by_job] for key in keys}
    # Each of these has one value in a run, so the run's label or the table's heading gives it.
    settled = ["peer", *(key for key in keys if all(len(own) == 1 for own in values[key]))]
    for alike in grouped(found, lambda pair: case_key(without(pair[1].case, settled))).values():
        if len(runs := grouped(alike, lambda pair: pair[0])) > 1:
            bars = [_bar(jobs[number][0], [point for _, point in pairs]) for number, pairs in runs.items()]
            row = alike[0][1].headline
            case = labels.describe_case(without(row.case, settled))
            yield BarChart(f"{row.benchmark} {case}".strip(), labels.metric_title(row.metric, row.unit), bars)


def _charts(jobs: Sequence[Job]) -> Iterator[BarChart]:
    found = [
        (number, point)
        for number, (_, results, verdict) in enumerate(jobs)
        for points in collect(results, verdict).values()
        for point in points
        if point.headline.value is not None and is_believable(point.headline)
        if point.traits.sign and not (point.traits.sweep or point.is_to_itself)
    ]
    for own in grouped(found, lambda pair: (pair[1].headline.benchmark, pair[1].headline.metric)).values():
        yield from evenly_spaced(list(_charts_of(own, jobs)), _CHARTS_PER_BENCHMARK)


def sweep_page(jobs: Sequence[Job], folders: Sequence[str]) -> bytes:
    """`folders` holds each run's, within the sweep's."""
    counts = ", ".join(f"{n:,} {word}" for word, n in Counter(v.verdict for _, _, v in jobs).items())
    names = dict.fromkeys(row.benchmark for _, _, verdict in jobs for row in verdict.rows)
    runs = [
        {
            "label": label,
            "page": f"{folder}/{PAGE_FILE}",
            "word": verdict.verdict,
            "why": " ".join(
                [
                    *summary.tally(verdict),
                    *(f"{text}." for text in summary.reasons(results, verdict, brief=True)),
                ]
            )
            or f"{summary.headline(results, verdict)}.",
        }
        for (label, results, verdict), folder in zip(jobs, folders, strict=True)
    ]
    return render(
        "sweep.html",
        word=worst(verdict.verdict for _, _, verdict in jobs),
        headline=f"A sweep of {labels.plural(len(jobs), 'run')}: {counts}",
        machine=labels.describe_machine(jobs[0][1]),
        runs=runs,
        remarks=sweep_remarks(jobs, None),
        causes=[(label, found) for label, run, verdict in jobs if (found := overview.causes(run, verdict))],
        charts=list(_charts(jobs)),
        tables=[(name, table) for name in names if (table := sweep_table(jobs, name))],
    )


def write_sweep(jobs: Sequence[Job], folders: Sequence[Path]) -> Path:
    """Write both files beside the runs' folders, and give the page's path."""
    hide, target = secret_filter(), folders[0].parent
    jobs = [
        (hide(label) or f"run {folder.name}", without_secrets(results), without_secrets(verdict))
        for (label, results, verdict), folder in zip(jobs, folders, strict=True)
    ]
    files.write_atomically(target / SWEEP_CSV, exports.sweep_csv(jobs))
    files.write_atomically(target / SWEEP_PAGE, sweep_page(jobs, [folder.name for folder in folders]))
    return target / SWEEP_PAGE
