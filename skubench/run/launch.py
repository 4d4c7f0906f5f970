"""Deciding what a command line asks for. It imports little, so that a run starts its fork server early."""

import os
import secrets
import time

from skubench.cluster import submit
from skubench.cluster.launcher import find_job_process
from skubench.config.arguments import parse_arguments
from skubench.errors import InputError
from skubench.measure.processes import worker_source
from skubench.system.xids import watching_xids


def launch(words: list[str], commands: list[str]) -> int:
    arguments = parse_arguments(words, commands)  # before any worker, which learns from it of own benchmarks
    # It names the run's folder, and marks the processes that belong to the run.
    os.environ["SKUBENCH_RUN"] = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(3)}"
    if arguments.query:
        from skubench.run.command import answer_query

        return answer_query(arguments, commands)
    if launcher := submit.launcher_of(arguments):
        from skubench.run.command import submit_jobs

        return submit_jobs(arguments, launcher)
    process = find_job_process()
    if process and arguments.multirun:
        raise InputError("-m does not work under srun or torchrun. Give a setting a list, as in [1M,1G].")
    chosen_folder = os.environ.pop(submit.FOLDER_VARIABLE, None)
    with worker_source(), watching_xids():
        from skubench.run.command import run_here

        return run_here(arguments, process, chosen_folder)
