#!/usr/bin/env bash
# Run a ready sweep in parallel on this machine:
#   scripts/sweep_local.sh sweep_floor PATH [option=value ...]
exec spdtorch evaluate -m "experiment=${1:?name a sweep, such as sweep_floor}" hydra/launcher=joblib "${@:2}"
