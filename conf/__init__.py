"""The Hydra configs, installed as ``spdtorch.conf``. ``spdtorch.cli.config.options`` gives each option's type."""
