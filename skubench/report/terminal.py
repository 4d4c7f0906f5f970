"""Tables, findings and the verdict on standard output."""

import os
from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from skubench.judge.verdict import Finding, Verdict, worst
from skubench.report import overview, skips, summary, words
from skubench.report.columns import lay_out
from skubench.report.model import Cell, Section, Table, tone_of
from skubench.report.sections import build_sections
from skubench.report.sweep import Job, sweep_remarks, sweep_table
from skubench.results import Results
from skubench.text import labels

_STYLES = {"": "", "pass": "green", "warn": "yellow", "fail": "bold red", "muted": "dim"}
_ASCII = str.maketrans({"×": "x", "µ": "u", "→": ">", "·": "-", "°": "", "³": "^3", "≥": ">="})
_INDENT = 2


def quoted(text: str) -> str:
    """`text` with its commands in quotes, which mark them where there is no colour too."""
    return "'".join(words.split_commands(text))


class Screen:
    """Standard output, on which no text is taken for markup or for an escape code."""

    def __init__(self) -> None:
        self.console = Console(highlight=False)
        if not self.console.is_terminal and "COLUMNS" not in os.environ:
            self.console.width = 120  # a file or a pipe has no width of its own

    def plain(self, text: str) -> str:
        text = labels.printable(text)
        if self.console.encoding.startswith("utf"):
            return text
        return text.translate(_ASCII).encode("ascii", "replace").decode()

    def line(self, *parts: tuple[str, str], indent: int = 0, wrap: bool = True) -> None:
        """Print pairs of text and style, with spaces between them."""
        text = Text(" ").join(Text(self.plain(text), style) for text, style in parts if text)
        if not wrap:
            self.console.print(text, soft_wrap=True)
            return
        for piece in text.wrap(self.console, max(self.console.width - indent, 10)):
            piece.rstrip()
            self.console.print(Text(" " * indent) + piece, soft_wrap=True)

    def notes(self, notes: Sequence[Cell]) -> None:
        for note in notes:
            self.line((quoted(note.text), _STYLES[note.tone]), indent=_INDENT)

    def table(self, table: Table) -> None:
        if table.caption:
            self.line((table.caption, "italic"), indent=_INDENT)
        columns = [
            replace(c, title=self.plain(c.title), cells=[Cell(self.plain(x.text), x.tone) for x in c.cells])
            for c in table.columns
        ]
        segments = []  # the lines are laid out already, and rich takes long to lay out a Text
        for line in lay_out(columns, self.console.width - _INDENT):
            styled = (Segment(cell.text, Style.parse(_STYLES[cell.tone])) for cell in line)
            segments += [Segment(" " * _INDENT), *styled, Segment.line()]
        self.console.print(Segments(segments), soft_wrap=True)
        self.notes(table.notes)

    def section(self, section: Section) -> None:
        self.line((section.name, "bold cyan"), (section.settings, ""))
        for table in section.short_tables:
            self.table(table)
        self.notes(section.notes)
        self.console.print()

    def verdict(self, word: str, text: str) -> None:
        self.line((f"{word.upper()}:", f"bold {_STYLES[tone_of(word)]}"), (quoted(text), ""), wrap=False)


def _print_problems(screen: Screen, problems: Sequence[summary.Problem]) -> None:
    for problem in problems:
        style = _STYLES[tone_of(problem.severity)]
        label = problem.label and f"({problem.label})"
        screen.line((problem.severity.upper(), style), (problem.name, "bold"), (label, ""))
        screen.notes([Cell(evidence) for evidence in problem.evidence])
        if problem.action:
            screen.line((f"{problem.addressee}:", "bold"), (quoted(problem.action), ""), indent=_INDENT)
        screen.console.print()


def print_findings(findings: Sequence[Finding]) -> None:
    """Each finding with its evidence, who must act and what to do. Prints nothing if there are none."""
    _print_problems(Screen(), summary.problems_of(findings))


def print_verdict(results: Results, verdict: Verdict) -> None:
    """A table for each benchmark. Then one screen: the parts, the causes, and the verdict in one line."""
    screen, title = Screen(), summary.describe_run(results, verdict)
    sections = build_sections(results, verdict)
    if sections:
        screen.line((title, "bold"))
        screen.console.print()
    for section in sections:
        screen.section(section)
    _print_problems(screen, overview.asides(verdict))
    screen.line(("Summary ·" if sections else "", "bold cyan"), (title, "bold"))
    lines, idle = overview.shortened(overview.part_lines(results, verdict))
    screen.table(overview.part_table(lines))
    screen.notes([Cell(text, "muted") for text in idle + summary.tally(verdict)])
    screen.console.print()
    _print_problems(screen, overview.causes(results, verdict))
    for remark in skips.remarks(results, verdict, sections):
        screen.line((quoted(remark), ""))
    screen.verdict(verdict.verdict, summary.verdict_line(results, verdict, brief=True))


def print_sweep(jobs: Sequence[Job]) -> None:
    """One table for all jobs of a sweep, then their findings, each job's verdict, and the worst of those."""
    screen = Screen()
    if jobs:
        screen.line(
            (f"Sweep of {labels.plural(len(jobs), 'run')} ·", "bold"),
            (labels.describe_machine(jobs[0][1]), ""),
        )
    if table := sweep_table(jobs):
        screen.table(table)
    screen.notes([Cell(remark) for remark in sweep_remarks(jobs, table)])
    screen.console.print()
    print_findings([finding for _, _, verdict in jobs for finding in verdict.findings])
    for label, results, verdict in jobs:
        grounds = summary.reasons(results, verdict) or [summary.headline(results, verdict)]
        screen.verdict(verdict.verdict, f"{label}: {'. '.join(grounds)}.")
    screen.verdict(worst(verdict.verdict for _, _, verdict in jobs), "the worst verdict of this sweep.")
