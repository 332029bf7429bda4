"""The default model: a classifier for each view of the motion, blended."""

from spdtorch.models.options import MultiviewOptions
from spdtorch.models.ridge import Ridge, View
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.views import Views, view_columns


class Multiview(Ridge, MultiviewOptions):
    """Kernel ridge on each of the ``Views``, blended by how well each does on left-out training subjects.

    Actions are told apart by their phases, and emotions more by effort and posture; the blend finds which.
    In a scikit-learn pipeline it follows ``Views()``.

    Args:
        penalty: The ridge, in units of each view's variance. With None, several are blended.
    """

    name = "multiview"

    def describer(self, descriptor: Descriptor) -> Descriptor:
        return Views(**descriptor.settings)

    def views(self, width: int) -> list[View]:
        # The phases are nearly all of a row. With a linear kernel, the model need not store the training rows.
        return [View(columns, linear=name == "phases") for name, columns in view_columns(width).items()]
