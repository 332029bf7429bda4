"""From clean frames to one matrix or vector a clip: the papers' equations. Names are loaded at first use."""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.motion.descriptor.covariance import Descriptor as Descriptor
    from spdtorch.motion.descriptor.moments import Moments as Moments
    from spdtorch.motion.descriptor.views import Views as Views

_HOMES = {
    "motion.descriptor.covariance": "Descriptor",
    "motion.descriptor.moments": "Moments",
    "motion.descriptor.views": "Views",
}
__getattr__, __dir__, __all__ = lazy_exports(__name__, _HOMES)
