"""The Hydra configs, installed as ``spdtorch.conf``. ``spdtorch.cli.options`` gives each option's type."""
