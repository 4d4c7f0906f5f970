"""The argument that names one run."""

from pathlib import Path

from skubench.errors import InputError
from skubench.results import RESULTS_FILE

_MADE_FROM_A_RUN = ("verdict.json", "report.html", "report.md", "results.csv")  # each stands for its run


def one_run(text: str) -> Path:
    """People give Outputs/, or the folder of a sweep, where one of the runs in it is wanted."""
    path = Path(text)
    if path.is_dir() and not (path / RESULTS_FILE).exists():
        inside = sorted(each.parent for each in path.glob(f"*/{RESULTS_FILE}"))
        inside = inside or sorted(each.parent for each in path.glob(f"*/*/{RESULTS_FILE}"))
        if inside:
            raise InputError(
                f"{path} is not a run, but holds runs. Name one, such as {inside[-1]}. "
                "`fleet` judges many nodes together."
            )
    if path.name in _MADE_FROM_A_RUN and path.is_file() and path.with_name(RESULTS_FILE).is_file():
        return path.parent
    return path
