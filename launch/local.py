#!/usr/bin/env python3
"""Start a command as several processes on this machine, joined over loopback.

launch/local.py -n 2 -- jaxdepth train RECIPE --data SPEC --workdir DIR
"""

import argparse
import math
import os
import shlex
import signal
import socket
import subprocess
import sys
import time

GRACE = 30  # seconds for the others to end by themselves, once one has failed


def environments(count: int, devices: int) -> list[dict[str, str]]:
    """Return the variables of each process, with a free port for their coordinator."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        {
            "JAXDEPTH_COORDINATOR": address,
            "JAXDEPTH_PROCESSES": str(count),
            "JAXDEPTH_PROCESS": str(n),
            "JAX_COORDINATOR_BIND_ADDRESS": address,
            "JAX_NUM_CPU_DEVICES": str(devices),
            "JAX_LOCAL_DEVICE_IDS": ",".join(map(str, range(n * devices, (n + 1) * devices))),
        }
        for n in range(count)
    ]


def supervise(processes: list[subprocess.Popen]) -> int:
    """Wait for the processes, passing SIGTERM on. Return the first failure's status, or 0."""
    signal.signal(signal.SIGTERM, lambda *_: [process.terminate() for process in processes])
    signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to them too
    status = 0
    deadline = math.inf
    while True:
        codes = [process.poll() for process in processes]
        failures = [code for code in codes if code]
        if failures and not status:
            status = failures[0]
            deadline = time.monotonic() + GRACE
        # A killed process can take longer to end than its peers take to notice.
        if -signal.SIGKILL in codes and time.monotonic() <= deadline:
            status = -signal.SIGKILL
        if None not in codes:
            return status if status >= 0 else 128 - status
        if time.monotonic() > deadline:
            for process in processes:
                process.kill()
        time.sleep(0.1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", "--processes", type=int, default=2)
    parser.add_argument("--devices", type=int, default=1, help="GPUs or CPU devices for each")
    parser.add_argument("--dry-run", action="store_true", help="print the commands instead")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    if min(options.processes, options.devices) < 1:
        parser.error("--processes and --devices must be at least 1")
    settings = environments(options.processes, options.devices)
    if options.dry_run:
        for variables in settings:
            assignments = [f"{name}={value}" for name, value in variables.items()]
            print(shlex.join(["env", *assignments, *options.command]))
        return 0
    try:
        processes = [
            subprocess.Popen(options.command, env=os.environ | variables) for variables in settings
        ]
    except OSError as error:
        parser.error(str(error))
    return supervise(processes)


if __name__ == "__main__":
    sys.exit(main())
