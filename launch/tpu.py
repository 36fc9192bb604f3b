#!/usr/bin/env python3
"""Run a command on every host of a Cloud TPU pod slice. Each must have jaxdepth installed.

launch/tpu.py my-slice --zone us-east5-a -- jaxdepth train RECIPE --workdir gs://BUCKET/run ...
"""

import argparse
import os
import shlex

# The job outlives the SSH session, which only follows its log. If a job is running already, as when
# gcloud connects again, it starts no second one.
SCRIPT = """\
exec 9>>~/jaxdepth.lock
if flock --nonblock 9; then
  : >>~/jaxdepth.log
  start=$(($(wc -c <~/jaxdepth.log) + 1))
  nohup setsid --wait {command} >>~/jaxdepth.log 2>&1 </dev/null &
  tail --bytes=+"$start" --follow --pid=$! ~/jaxdepth.log 9>&-
  wait $!
else
  echo "A job is running here already. This is its log." >&2
  flock ~/jaxdepth.lock true &
  tail --follow --pid=$! ~/jaxdepth.log
fi
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the slice")
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project")
    parser.add_argument("--dry-run", action="store_true", help="print the command instead")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    remote = SCRIPT.format(command=shlex.join(["env", "JAXDEPTH_CLUSTER=gcetpu", *options.command]))
    words = ["gcloud", "compute", "tpus", "tpu-vm", "ssh", options.name, f"--zone={options.zone}"]
    if options.project:
        words.append(f"--project={options.project}")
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
