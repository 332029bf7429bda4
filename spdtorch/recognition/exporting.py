"""Descriptors, prototypes and distances as one ``.npz``, for analysis elsewhere."""

import os
from collections.abc import Collection
from zipfile import ZipFile

import numpy as np
import torch

from spdtorch.estimators.charts import flat_metric
from spdtorch.estimators.prototype import Prototype
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.options import EXPORT_PARTS
from spdtorch.recognition.store import Store
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.devices import room
from spdtorch.runtime.errors import OptionError, ResourceError
from spdtorch.runtime.files import atomic_write


def export(
    path: str | os.PathLike[str],
    prepared: Prepared,
    descriptor: Descriptor,
    parts: Collection[str] = EXPORT_PARTS,
    metric: str = "logeuclid",
    *,
    device: str | torch.device = "auto",
    cache: Cache | None = None,
) -> None:
    """Write ``clip``, ``subject``, ``label`` and ``markers``, and the ``parts`` asked for.

    ``descriptors`` is ``(clips, n, n)``. ``prototypes`` is ``(classes, n, n)``, from all the clips and in the
    order of ``classes``. ``distances`` is ``(clips, clips)``. The last two are under ``metric``.
    """
    if unknown := sorted(set(parts) - set(EXPORT_PARTS)):
        raise OptionError(f"cannot export {', '.join(unknown)}: choose among {', '.join(EXPORT_PARTS)}")
    model, store = Prototype(metric), Store(prepared, Descriptor(**descriptor.settings), device, cache)
    count = len(prepared.clips)
    if "distances" in parts and (need := 2 * count**2 * store.dtype.itemsize) > room(store.device):
        raise ResourceError(
            f"the distances of {count:,} clips need {need / 2**30:.1f} GiB: raise the memory budget"
        )
    rows = store.rows(model)
    names, subjects, labels = np.array([(clip.name, clip.subject, clip.label) for clip in prepared.clips]).T
    arrays = {"format": 1, "clip": names, "subject": subjects, "label": labels, "metric": metric}
    markers = prepared.layout.markers[: prepared.layout.described]
    arrays |= {"markers": markers, "synthetic": prepared.synthetic}
    if "prototypes" in parts:
        model.fit_rows(rows, labels)
        arrays |= {"prototypes": model.prototypes_.numpy(force=True), "classes": model.classes_}
    if "distances" in parts:
        arrays["distances"] = model.distances(rows).numpy(force=True)
    with atomic_write(path) as partial, ZipFile(partial, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, np.asarray(values), allow_pickle=False)
        if "descriptors" in parts:
            # Written a block at a time, because they may not fit in memory.
            shape = count, 6 * len(markers), 6 * len(markers)
            header = {"descr": np.dtype(descriptor.dtype).str, "fortran_order": False, "shape": shape}
            with archive.open("descriptors.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                for _, block in rows.blocks():
                    file.write(flat_metric(model.chart).restore(block).numpy(force=True).tobytes())
