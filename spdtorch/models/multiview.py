"""The default model: a classifier for each view of the motion, blended."""

from spdtorch.models.ridge import Ridge, View
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.views import Views, view_columns


class Multiview(Ridge):
    """Kernel ridge on each of the ``Views``, blended by how well each does on left-out training subjects.

    Actions are told apart by their phases, and emotions more by effort and posture; the blend finds which.
    In a scikit-learn pipeline it follows ``Views()``.

    Args:
        penalty: The ridge, in units of each view's variance. With None, several are blended.
    """

    name = "multiview"

    def __init__(self, penalty: float | None = 1.0) -> None:
        self.penalty = penalty

    def describer(self, descriptor: Descriptor) -> Descriptor:
        return Views(**descriptor.settings)

    def views(self, width: int) -> list[View]:
        # The logs are nearly all of a row. Kept linear, they need not be stored with the model.
        return [View(columns, linear=name == "phases") for name, columns in view_columns(width).items()]
