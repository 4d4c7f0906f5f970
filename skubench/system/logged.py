"""What the saved output of other tools says of a machine's health, beyond the readings of each GPU."""

from typing import Literal

from msgspec import Struct

NoticeKind = Literal[
    "grave_xid",
    "past_xid",  # grave, but the machine or its driver was started again since
    "program_xid",
    "other_xid",
    "switch_fault",
    "past_switch_fault",
    "switch_event",
    "inforom",
    "unresponsive",
    "sensor",
    "lost",
    "no_driver",
    "tool_failed",  # nvidia-smi did not work, though a benchmark in the same file did
    "test_failed",
    "test_warned",
    "software_failed",
    "setup_failed",
    "no_kernel",  # `doctor` could not build or run its own
    "untested",
    "left_out",
]


class Notice(Struct, omit_defaults=True, kw_only=True):
    kind: NoticeKind
    text: str  # a whole sentence
    device: str | None = None  # None for the whole machine, or for a GPU that only `text` can name
    node: str = ""  # if the file describes several machines


class Logged(Struct, omit_defaults=True, kw_only=True):
    notices: list[Notice] = []
    gaps: list[str] = []  # what keeps the file from clearing the machine
    passed: list[str] = []  # the tests of DCGM that passed on every GPU
    has_xids: bool = False  # it holds the kernel's log of every machine
    clears: bool = False  # it shows enough of every machine for a pass
    counted: bool = False  # it lists every GPU, so that one which is lacking is missing
