#!/usr/bin/env bash
# Run a ready sweep as a Slurm job array, and rank it. Every node must see the data, the cache and this folder.
#   SPDTORCH_CACHE=/shared/cache scripts/sweep_slurm.sh sweep_floor PATH [hydra.launcher.partition=NAME ...]
set -euo pipefail
experiment=${1:?name a sweep of conf/experiment, such as sweep_floor}
folder="multirun/$experiment-$(date +%Y%m%d-%H%M%S)-$$"

status=0
spdtorch evaluate -m "experiment=$experiment" hydra/launcher=submitit_slurm "hydra.sweep.dir=$folder" \
    hydra.launcher.cpus_per_task=2 hydra.launcher.mem_gb=8 "${@:2}" || status=$?
[ -d "$folder" ] && spdtorch compare "$folder"
exit "$status"
