# What every command shares. The defaults of all options are declared in Python (see
# spdtorch/cli/config/options.py); the files here choose among them and name presets.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  # Unless one is named, each run or sweep gets a new folder under outputs/ or multirun/.
  run: {dir: ""}
  sweep: {dir: ""}
