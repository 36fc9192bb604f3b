#!/usr/bin/env python3
"""Apply a Kubernetes JobSet with one pod for each GPU node. If a pod fails, all start again.

launch/jobset.py my-run --image IMAGE --pods 4 --gpus 8 -- jaxdepth train RECIPE ...
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
from typing import Any

RESTART_STATUS = 75  # for a lost peer or bucket; other errors would only come again
POD_FAILURES = [
    {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [143]}},
    {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [1, 2]}},
]
# JobSet tells those apart by the Job's message, from its version 0.10 on.
JOB_FAILURES = [
    {
        "name": name,
        "action": action,
        "onJobFailureReasons": ["PodFailurePolicy"],
        "onJobFailureMessagePatterns": [pattern],
    }
    for name, action, pattern in (
        ("preempted", "RestartJobSetAndIgnoreMaxRestarts", "DisruptionTarget|exit code 143 "),
        ("mistake", "FailJobSet", "exit code [12] "),
    )
]


def keeps_its_work(options: argparse.Namespace) -> bool:
    """Return whether the command's work folder outlives a pod."""
    words = [part for word in options.command for part in word.split("=", 1)]
    folders = [after for word, after in itertools.pairwise(words) if word == "--workdir"]
    for folder in folders:
        on_claim = options.claim and folder.startswith("/data/")
        if "://" not in folder and not on_claim:
            return False
    return True


def manifest(options: argparse.Namespace) -> dict[str, Any]:
    """Return the JobSet. Its first pod is the coordinator."""
    index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    container = {
        "name": "jaxdepth",
        "image": options.image,
        # Kubernetes would expand $(NAME), and takes $$ for a plain $.
        "command": [word.replace("$", "$$") for word in options.command],
        "env": [
            {
                "name": "JAXDEPTH_COORDINATOR",
                "value": f"{options.name}-pods-0-0.{options.name}:8476",
            },
            {"name": "JAXDEPTH_PROCESSES", "value": str(options.pods)},
            {"name": "JAXDEPTH_PROCESS", "valueFrom": {"fieldRef": {"fieldPath": index}}},
            {"name": "JAXDEPTH_RESTART_STATUS", "value": str(RESTART_STATUS)},
        ],
        "resources": {"limits": {"nvidia.com/gpu": str(options.gpus)}},
        "volumeMounts": [{"name": "memory", "mountPath": "/dev/shm"}],  # for NCCL
    }
    if options.gpus:  # without its driver, JAX must fail instead of falling back on the CPU
        container["env"].append({"name": "JAX_PLATFORMS", "value": "cuda,cpu"})
    pod = {
        "restartPolicy": "Never",
        "securityContext": {"fsGroup": 1000, "fsGroupChangePolicy": "OnRootMismatch"},
        "terminationGracePeriodSeconds": 120,
        "containers": [container],
        "volumes": [{"name": "memory", "emptyDir": {"medium": "Memory"}}],
    }
    if options.claim:
        container["volumeMounts"].append({"name": "data", "mountPath": "/data"})
        pod["volumes"].append(
            {"name": "data", "persistentVolumeClaim": {"claimName": options.claim}}
        )
    job = {
        "parallelism": options.pods,
        "completions": options.pods,
        "backoffLimit": 0,
        "completionMode": "Indexed",
        "template": {"spec": pod},
        "podFailurePolicy": {"rules": POD_FAILURES},
    }
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": options.name},
        "spec": {
            "failurePolicy": {"maxRestarts": options.restarts, "rules": JOB_FAILURES},
            "network": {"enableDNSHostnames": True},
            "replicatedJobs": [{"name": "pods", "replicas": 1, "template": {"spec": job}}],
        },
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--image", required=True, help="built from launch/Dockerfile")
    parser.add_argument("--pods", type=int, default=2)
    parser.add_argument("--gpus", type=int, default=8, help="for each pod")
    parser.add_argument("--claim", help="a PersistentVolumeClaim to mount at /data")
    parser.add_argument("--restarts", type=int, default=20, help="preemptions do not count")
    parser.add_argument("--dry-run", action="store_true", help="print the manifest instead")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", options.name):
        parser.error("the name becomes a host name: up to 40 of a-z, 0-9 and -")
    if not keeps_its_work(options):
        print(
            "Warning: --workdir is on the pod's own disk, so a restart begins at step 0 and the "
            "model is lost at the end. Use a bucket, or --claim and a folder under /data/.",
            file=sys.stderr,
        )
    text = json.dumps(manifest(options), indent=2)
    if options.dry_run:
        print(text)
        return 0
    try:
        return subprocess.run(["kubectl", "apply", "-f", "-"], input=text, text=True).returncode
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
