"""What would put one clip, or one person, on both sides of a fold. Every kind of data set is checked here.

Only labelled clips count, since no other is trained on or scored.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from spdtorch.io import Clip, Dataset
from spdtorch.io.dataset import digest
from spdtorch.io.names import lookalikes
from spdtorch.motion.preparation.survey import Survey
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


def check_subjects(clips: Iterable[Clip]) -> None:
    """Refuse subjects such as 01 and 1, who are probably one person."""
    if groups := lookalikes([clip.subject for clip in clips if clip.annotated]):
        first, second = groups[0][:2]
        raise DataError(
            f"subjects {listed([' and '.join(group) for group in groups])} look like one person, who would be "
            f'both trained and tested on: add "data.rename=[{first}:{second}]" if they are one, or '
            f'"data.rename=[{first}:NEW_NAME]" if they are two (in Python, Dataset.rename_subjects)'
        )


def find_copies(dataset: Dataset, surveys: Mapping[int, Survey]) -> dict[int, int]:
    """Map the index of each clip that repeats an earlier one to the index of that one."""
    # Hashing all frames would take as long as cleaning them, so only clips that start alike are compared.
    alike = defaultdict(list)
    for index, survey in surveys.items():
        if dataset.clips[index].annotated:
            start = dataset.key(index) if survey.pose is None else hash(survey.pose.tobytes())
            alike[survey.length, start].append(index)
    copies = {}
    for group in (group for group in alike.values() if len(group) > 1):
        originals: dict[str, int] = {}
        for index in group:
            original = originals.setdefault(surveys[index].digest or digest(dataset.load(index)), index)
            if original != index:
                copies[index] = original
    return copies
