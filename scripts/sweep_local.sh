#!/usr/bin/env bash
# Run a ready sweep in parallel on this machine, and rank it.
#   scripts/sweep_local.sh sweep_floor PATH [option=value ...]
set -euo pipefail
experiment=${1:?name a sweep of conf/experiment, such as sweep_floor}
folder="multirun/$experiment-$(date +%Y%m%d-%H%M%S)-$$"

status=0
spdtorch evaluate -m "experiment=$experiment" hydra/launcher=joblib "hydra.sweep.dir=$folder" "${@:2}" || status=$?
[ -d "$folder" ] && spdtorch compare "$folder"
exit "$status"
