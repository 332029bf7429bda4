"""A class-balanced linear classifier on the matrix logs."""

from spdtorch.models.ridge import Ridge, View


class Tangent(Ridge):
    """Ridge regression from the logs to the labels, in which every class weighs the same.

    Args:
        penalty: The ridge, in units of the training clips' total variance. With None, several are blended
            by how well they do on left-out training subjects.
    """

    name = "tangent"

    def __init__(self, penalty: float | None = None) -> None:
        self.penalty = penalty

    def views(self, width: int) -> list[View]:
        return [View(slice(0, width), linear=True)]
