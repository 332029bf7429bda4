#!/usr/bin/env bash
# Run a ready sweep as a Slurm job array. Every node must see the data, the cache and the working folder:
#   SPDTORCH_CACHE=/shared/cache scripts/sweep_slurm.sh sweep_floor PATH [hydra.launcher.partition=NAME ...]
exec spdtorch evaluate -m "experiment=${1:?name a sweep, such as sweep_floor}" hydra/launcher=submitit_slurm \
    hydra.launcher.cpus_per_task=2 hydra.launcher.mem_gb=8 "${@:2}"
