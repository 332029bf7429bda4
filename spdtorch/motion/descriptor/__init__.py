"""From clean frames to one matrix or vector a clip: the papers' equations. Names are loaded at first use."""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.motion.descriptor.covariance import Descriptor
    from spdtorch.motion.descriptor.moments import Moments
    from spdtorch.motion.descriptor.views import Views

__all__ = ["Descriptor", "Moments", "Views"]

__getattr__, __dir__ = lazy_exports(__name__)
