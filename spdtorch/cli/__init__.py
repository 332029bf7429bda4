"""The ``spdtorch`` command: the only code that knows Hydra."""
