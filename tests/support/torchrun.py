"""Two real torchrun agents on loopback."""

import os
import socket
import subprocess
import sys

from support import ROOT


def two_agents(processes, *arguments, env=None, meanwhile=lambda agents: None):
    """Each agent's exit code and output, with `processes[i]` processes on node i. NODE stands for i."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    agents = [
        subprocess.Popen(
            [
                *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"),
                *(f"--nproc-per-node={count}", "--master-addr=127.0.0.1", f"--master-port={port}"),
                *(str(ROOT / "runner.py"), *(word.replace("NODE", str(node)) for word in arguments)),
            ],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"} | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for node, count in enumerate(processes)
    ]
    try:
        meanwhile(agents)
        outputs = [agent.communicate(timeout=400)[0] for agent in agents]
    finally:
        for agent in agents:
            agent.terminate()
    return [agent.returncode for agent in agents], outputs
