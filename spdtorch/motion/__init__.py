"""From recordings to one person's clean frames, and on to features and descriptors.

What is imported here needs no torch, so that worker processes start fast.
"""

from spdtorch.motion.clean.cleaning import Cleaning
from spdtorch.motion.clean.decoding import survey_clips
from spdtorch.motion.clean.layout import Layout
from spdtorch.motion.clean.prepared import Prepared, prepare

__all__ = ["Cleaning", "Layout", "Prepared", "prepare", "survey_clips"]
