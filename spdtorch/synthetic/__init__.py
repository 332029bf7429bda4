"""The built-in synthetic walkers. They exercise the pipeline and are no evidence of its accuracy."""

from spdtorch.synthetic.walkers import Walkers

__all__ = ["Walkers"]
