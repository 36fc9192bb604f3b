#!/usr/bin/env python3
"""Applies a Kubernetes JobSet with one pod for each GPU node. If a pod fails, all start again.

launch/jobset.py my-run --image IMAGE --pods 4 --gpus 8 -- jaxdepth train RECIPE ...
"""

import argparse
import json
import re
import subprocess
import sys
from typing import Any


def manifest(options: argparse.Namespace) -> dict[str, Any]:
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
        ],
        "resources": {"limits": {"nvidia.com/gpu": str(options.gpus)}},
        "volumeMounts": [{"name": "memory", "mountPath": "/dev/shm"}],  # for NCCL
    }
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 120,
        "containers": [container],
        "volumes": [{"name": "memory", "emptyDir": {"medium": "Memory"}}],
    }
    if options.claim:
        container["volumeMounts"].append({"name": "data", "mountPath": "/data"})
        pod["volumes"].append(
            {"name": "data", "persistentVolumeClaim": {"claimName": options.claim}}
        )
    job = {"parallelism": options.pods, "completions": options.pods, "backoffLimit": 0}
    job |= {"completionMode": "Indexed", "template": {"spec": pod}}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": options.name},
        "spec": {
            "failurePolicy": {"maxRestarts": options.restarts},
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
    parser.add_argument("--restarts", type=int, default=20)
    parser.add_argument("--dry-run", action="store_true", help="print the manifest instead")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", options.name):
        parser.error("the name becomes a host name: up to 40 of a-z, 0-9 and -")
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
