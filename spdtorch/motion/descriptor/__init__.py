"""From clean frames to one matrix or vector a clip: the papers' equations."""

from spdtorch.motion.descriptor.covariance import Descriptor, Moments, embed, flat_metric, require_number
from spdtorch.motion.descriptor.views import Views

__all__ = ["Descriptor", "Moments", "Views", "embed", "flat_metric", "require_number"]
