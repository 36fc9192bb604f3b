#!/usr/bin/env python3
"""Runs a command on every host of a Cloud TPU pod slice. Each must have jaxdepth installed.

launch/tpu.py my-slice --zone us-east5-a -- jaxdepth train RECIPE --workdir gs://BUCKET/run ...
"""

import argparse
import os
import shlex


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the slice")
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project")
    parser.add_argument("--dry-run", action="store_true", help="print the command instead")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    remote = shlex.join(["env", "JAXDEPTH_CLUSTER=gcetpu", *options.command])
    words = ["gcloud", "compute", "tpus", "tpu-vm", "ssh", options.name, f"--zone={options.zone}"]
    words += [f"--project={options.project}"] if options.project else []
    # A login shell has the folder that pip installs commands in on its path.
    words += ["--worker=all", f"--command=bash -lc {shlex.quote(remote)}"]
    if options.dry_run:
        print(shlex.join(words))
        return
    try:
        os.execvp(words[0], words)
    except OSError as error:
        parser.error(f"cannot run gcloud: {error}")


if __name__ == "__main__":
    main()
