"""From a path to a data set: a manifest, a folder, a packed file or a single recording."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from spdtorch.io import tables
from spdtorch.io.columns import Wanted
from spdtorch.io.dataset import Clip, Dataset
from spdtorch.io.manifest import read_manifest
from spdtorch.io.names import folded, one_spelling
from spdtorch.io.packed import Packed, is_packed
from spdtorch.io.reading import blamed_on, extensions, format_of, originals
from spdtorch.io.recording import Recording
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.wording import listed

_MANIFESTS = {f"labels{extension}" for extension in tables.EXTENSIONS}
_EXAMPLE = "data.pattern={subject}_{label}_*"

Source = Dataset | Recording | str | os.PathLike[str] | Iterable[Recording | str | os.PathLike[str]]


def open_dataset(
    path: str | os.PathLike[str],
    pattern: str | None = None,
    labels: Sequence[object] | None = None,
    labelled: bool = True,
    columns: Mapping[str, object] | None = None,
    target: str | Sequence[str] | None = None,
) -> Dataset:
    """List the clips at ``path``, without decoding any.

    A folder is read through ``pattern``, such as ``"{subject}/{label}_*.c3d"``, or else through its
    ``labels.csv``. ``labels`` keeps only those classes. With ``labelled=False``, clips need no subject or
    label, so that a bare folder or one recording will do. In a manifest or a packed file, ``columns`` names the
    column that plays each part, as in ``{"label": "perceived"}``, and ``target`` those that hold ratings.
    """
    wanted = Wanted(labelled, columns, target)
    path = Path(os.path.expanduser(path))  # noqa: PTH111  (this one never raises)
    with blamed_on(path):
        path.stat()
    if path.is_dir():
        dataset = _open_folder(path, pattern, wanted)
    elif pattern:
        raise OptionError(f"data.pattern is for folders, and {path} is a file: drop one or the other")
    elif is_packed(path):
        dataset = Packed(path, wanted)
    elif _is_table(path):
        dataset = read_manifest(path, wanted)
    else:
        dataset = Dataset([Clip(path.name, path=path.absolute())])
    if labelled and not all(clip.subject and clip.annotated for clip in dataset.clips):
        raise DataError(f"{path} does not give each clip a subject and a label: name a manifest or a folder")
    return with_labels(dataset, labels)


def as_dataset(source: Source) -> Dataset:
    """Return the clips of a data set, a path, a recording, or a list of files or of recordings."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        return open_dataset(source, labelled=False)
    items = list(source) if isinstance(source, Iterable) else [source]
    if len(recordings := [item for item in items if isinstance(item, Recording)]) == len(items):
        return Dataset.from_recordings(recordings)
    if len(paths := [Path(item) for item in items if isinstance(item, str | os.PathLike)]) == len(items):
        return Dataset(Clip(str(path), path=path.expanduser().absolute()) for path in paths)
    kinds = listed(sorted({type(item).__name__ for item in items}))
    raise DataError(f"clips must be a Dataset, a path, or a list of Recordings or of files, not {kinds}")


def _is_table(path: Path) -> bool:
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise DataError(f"{path}: this kind of spreadsheet is not supported; save it as .xlsx or CSV")
    with blamed_on(path):
        return path.suffix.lower() in tables.EXTENSIONS and format_of(path) is None


def with_labels(dataset: Dataset, labels: Sequence[object] | None) -> Dataset:
    """Keep the clips of the named classes, or all if none is named."""
    if not labels:
        return dataset
    labels = [labels] if isinstance(labels, str) else labels
    known = {folded(clip.label): clip.label for clip in dataset.clips}
    if unknown := [str(label) for label in labels if folded(str(label)) not in known]:
        found = listed(sorted(filter(None, known.values())), 30) or "none"
        raise OptionError(f"data.labels names {listed(unknown)}, but the data's labels are: {found}")
    wanted = {folded(str(label)) for label in labels}
    return dataset.subset(i for i, clip in enumerate(dataset.clips) if folded(clip.label) in wanted)


def _open_folder(folder: Path, pattern: str | None, wanted: Wanted) -> Dataset:
    labelled = wanted.labelled
    with blamed_on(folder):
        manifests = sorted(path for path in folder.iterdir() if path.name.lower() in _MANIFESTS)
        files = _recordings(folder.resolve())
    if manifests and not pattern:
        if len(manifests) > 1:
            both = " and ".join(path.name for path in manifests)
            raise DataError(f"{folder} holds {both}: give the one to use as data.path")
        dataset = read_manifest(manifests[0], wanted)
        used = {clip.path for clip in dataset.clips}
        left = [name for name, path in files.items() if path not in used and path.resolve() not in used]
        why = f"not listed in {manifests[0].name}"
    elif not files:
        raise DataError(f"{folder} holds no recordings ({', '.join(extensions())}): check the path")
    elif labelled and (wanted.columns or wanted.targets):
        raise OptionError(
            f"data.columns and data.target need a manifest: give {folder} a labels.csv, and no pattern"
        )
    elif pattern:
        dataset = _takes(clips := _match(files, pattern, labelled))
        left, why = sorted(files.keys() - {clip.name for clip in clips}), "not matching data.pattern"
    elif labelled:
        raise DataError(
            f"{folder} has no labels.csv: add one with file, subject and label, or set {_EXAMPLE}"
        )
    else:
        return _takes([Clip(name, path=path) for name, path in files.items()])
    return _noting(dataset, left, why)


def _noting(dataset: Dataset, left: list[str], why: str) -> Dataset:
    if left:
        dataset.notes += (f"Left out {len(left)} file(s) {why}: {listed(left)}.",)
    return dataset


def _recordings(folder: Path) -> dict[str, Path]:
    """Return the files below ``folder`` that may be recordings, by their relative names."""
    found, visited = {}, set()
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=_raise):
        visited.add(Path(parent).resolve())
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and Path(parent, name).resolve() not in visited
        )
        for path in (Path(parent, name) for name in names if not name.startswith((".", "~$"))):
            if path.suffix.lower() in extensions() and path.name.lower() not in _MANIFESTS:
                found[path.relative_to(folder).as_posix()] = path
    # Unrecognised text files are skipped, unless recordings have that extension: then they may be damaged ones.
    kinds = set()
    for path in found.values():
        with suppress(DataError):
            if path.suffix.lower() not in kinds and not _is_table(path):
                kinds.add(path.suffix.lower())
    return {name: path for name, path in sorted(found.items()) if not kinds or path.suffix.lower() in kinds}


def _raise(error: OSError) -> None:
    if not isinstance(error, PermissionError):  # such as lost+found
        raise error


def _match(files: dict[str, Path], pattern: str, labelled: bool) -> list[Clip]:
    shortest, longest = _compile(pattern, labelled, "?"), _compile(pattern, labelled, "")
    matches = {name: match.groupdict() for name in files if (match := shortest.search(name))}
    if not matches:
        raise OptionError(
            f"data.pattern {pattern!r} matches none of the files, such as {listed(list(files), 3)}"
        )
    # Fields end at the first separator. Ann_Lee_anger_1 beside Bob_anger_1 must not get the label Lee.
    unclear = {n for n, fields in matches.items() if (m := longest.search(n)) and m.groupdict() != fields}
    clear = {folded(fields.get("label", "")) for name, fields in matches.items() if name not in unclear}
    for name in sorted(unclear):
        if clear and folded(matches[name].get("label", "")) not in clear:
            raise OptionError(
                f"data.pattern {pattern!r} splits {name} in more than one way: use a labels.csv"
            )
    subjects, labels = (
        one_spelling([m.get(f, "").strip() for m in matches.values()], f == "label")
        for f in ("subject", "label")
    )
    return list(map(Clip, matches, subjects, labels, (files[name] for name in matches)))


def _takes(clips: list[Clip]) -> Dataset:
    """Count each take once, though it was saved in several formats."""
    kept = set(originals([clip.path for clip in clips if clip.path]))
    dataset = Dataset(clip for clip in clips if clip.path in kept)
    return _noting(dataset, [c.name for c in clips if c.path not in kept], "beside a C3D of the same name")


def _compile(pattern: str, labelled: bool, lazy: str) -> re.Pattern[str]:
    """Turn a pattern into a regular expression for the end of a relative path. The extension is optional."""
    if re.search(r"\{(subject|label)\}[*{]|[*}]\{(subject|label)\}", pattern, re.IGNORECASE):
        raise OptionError(
            f"data.pattern {pattern!r} does not say where a field ends: add a separator, or use ?"
        )
    parts = re.split(r"(\{\w*\}|\*\*/|\*|\?)", pattern.replace("\\", "/").removeprefix("./"))
    expression, seen = "", set()
    for index, part in enumerate(parts):
        name = part[1:-1].lower()
        if not index % 2:
            expression += re.escape(part)
        elif name in seen:
            expression += f"(?P={name})"
        elif name in ("subject", "label"):
            seen.add(name)
            expression += f"(?P<{name}>[^/]+{lazy})"
        else:
            expression += {"**/": "(?:[^/]+/)*", "?": "[^/]"}.get(part, "[^/]*")
    if labelled and len(seen) < 2:
        raise OptionError(f"data.pattern {pattern!r} needs {{subject}} and {{label}}, as in {_EXAMPLE}")
    ending = "" if pattern.lower().endswith((*extensions(), ".*")) else r"\.[^./]+"
    return re.compile(f"(?:^|/){expression}{ending}$", re.IGNORECASE)
