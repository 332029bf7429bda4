"""The Hydra configs, installed as ``spdtorch.conf``."""
