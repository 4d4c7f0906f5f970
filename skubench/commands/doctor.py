"""Check the health of this machine, or of the one that a saved file describes, without loading a GPU."""

import argparse

from skubench import __version__, readers
from skubench.commands._network import add_network_option
from skubench.commands._paths import one_run
from skubench.errors import InputError
from skubench.judge.diagnosis.checkup import check_up, shows_health, unmeasured
from skubench.judge.verdict import exit_code
from skubench.readers.checkup import is_checkup
from skubench.results import now
from skubench.skus import Sku, choose_sku, with_network
from skubench.text import files
from skubench.text.destinations import metrics_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        type=one_run,
        metavar="FILE",
        help="a run, or saved output of nvidia-smi, dmesg, `dcgmi diag` or gpu-burn",
    )
    parser.add_argument("--sku", metavar="NAME", help="a SKU or its YAML file, for GPUs, links and ports")
    add_network_option(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the verdict as JSON, which `fleet` reads")
    form.add_argument("--brief", action="store_true", help="print one line: the verdict and its cause")
    parser.add_argument("--metrics-to", metavar="PATH", help="a folder or a .prom file, for Prometheus")
    parser.add_argument("--no-kernels", action="store_true", help="only read the GPUs, and try no kernel")
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning too")


def run(args: argparse.Namespace) -> int:
    sku = with_network(Sku() if args.sku is None else choose_sku(args.sku), args.network)
    metrics = None if args.metrics_to is None else metrics_path(args.metrics_to, "doctor", "--metrics-to")
    if args.file is None:
        from skubench.kernels.trial import try_kernels
        from skubench.system.probe import describe_system

        started, system = now(), describe_system()
        results = unmeasured(system, f"skubench {__version__}", started)
        trial = None if args.no_kernels else try_kernels(system)
    else:
        results, trial = readers.load(args.file), None
        if not shows_health(results):
            raise InputError(
                f"{args.file} holds the figures of {results.tool}, and nothing about health. "
                "To judge them, use `compare`."
            )
        if args.sku is None and is_checkup(args.file):  # it keeps the SKU that it was made with
            sku = with_network(choose_sku(results.sku), args.network)
    checkup = check_up(results, sku, trial)
    if args.json:
        files.print_json(checkup)
    elif args.brief:
        from skubench.report.messages import checkup_line

        print(checkup_line(checkup), flush=True)
    else:
        from skubench.report.checkup import print_checkup

        print_checkup(results.system, checkup)
    if metrics:
        from skubench.report.metrics import doctor_metrics, save_metrics

        if not save_metrics(metrics, lambda: doctor_metrics(checkup, results.system)):
            return exit_code(checkup.verdict, strict=args.strict) or exit_code("incomplete")
    return exit_code(checkup.verdict, strict=args.strict)
