# What every command shares.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  # Unless one is named, each run or sweep gets a new folder under outputs/ or multirun/.
  run: {dir: ""}
  sweep: {dir: ""}
