"""Files become a ``Recording``; manifests, folders and packed arrays become a ``Dataset``. No torch."""

from spdtorch.io.dataset import Clip, Dataset, Outline
from spdtorch.io.formats.c3d.writing import write_c3d
from spdtorch.io.listing import open_dataset
from spdtorch.io.packed import write_packed
from spdtorch.io.reading import read
from spdtorch.io.recording import Recording

__all__ = ["Clip", "Dataset", "Outline", "Recording", "open_dataset", "read", "write_c3d", "write_packed"]
