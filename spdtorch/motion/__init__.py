"""From recordings to one person's clean frames, and on to features and descriptors.

What is imported here needs no torch, so that worker processes start fast.
"""

from spdtorch.motion.body.layout import Layout
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.decoding import survey_clips
from spdtorch.motion.preparation.prepared import Prepared, prepare

__all__ = ["Cleaning", "Layout", "Prepared", "prepare", "survey_clips"]
