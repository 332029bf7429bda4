"""``spdtorch view``"""

from spdtorch import report
from spdtorch.cli.job import Job
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import suggest

_PICTURES = (".png", ".pdf", ".svg")


def run(job: Job) -> None:
    frames, names = job.config["strip"], [clip.name for clip in job.dataset.clips]
    path = job.output("view.png" if frames else "view.html")
    is_strip = path.suffix.lower() in _PICTURES
    if not is_strip and (frames or path.suffix.lower() not in (".html", ".htm")):
        raise OptionError(f"out={path} must end in .html for a page, or {', '.join(_PICTURES)} for a strip")
    name = job.config["clip"] or names[0]
    if name not in names:
        raise OptionError(f"there is no clip {name!r}{suggest(name, names)}: the first is {names[0]!r}")
    prepared = job.prepare(job.dataset.subset([names.index(name)]), need_torso=False)
    if is_strip:
        report.write_strip(prepared, 0, path, frames or 8, job.config["up"])
    else:
        report.write_viewer(prepared, 0, path, job.config["up"])
    others = f", one of {len(names):,}; clip=NAME chooses another" if len(names) > 1 else ""
    clip = "synthetic clip" if prepared.synthetic else "clip"
    print(f"Showing the {clip} {name}{others}.")
    job.announce(path)
