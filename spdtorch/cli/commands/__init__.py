"""The commands. Each has a root config ``conf/NAME.yaml`` and a function ``run`` in ``NAME.py`` here."""

from dataclasses import dataclass

_COMPUTE = ("runtime.device", "runtime.memory_gb")


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    usage: str = "[PATH]"
    #: The options that the plain arguments fill, in order.
    arguments: tuple[str, ...] = ("data.path",)
    #: What it leaves in its run's folder.
    writes: tuple[str, ...] = ()
    #: Options that it accepts, so that one set serves every command, but has no use for.
    idle: tuple[str, ...] = ()
    needs_labels: bool = True
    trains: bool = False

    @property
    def module(self) -> str:
        return self.name.replace(" ", "_")


COMMANDS = {
    command.name: command
    for command in (
        Command(
            "evaluate",
            "Score a model on subjects that it was not trained on.",
            writes=("results.json", "predictions.csv", "report.html", "figures", "methods"),
            trains=True,
        ),
        Command("fit", "Train a model on every clip and save it.", writes=("model.npz",), trains=True),
        Command(
            "predict",
            "Label new recordings with a saved model.",
            "MODEL PATH...",
            ("model.path", "data.path"),
            writes=("predictions.csv", "timeline.html", "elan"),
            needs_labels=False,
        ),
        Command(
            "stream",
            "Label a live feed: a table on standard input, lines of JSON on standard output.",
            "MODEL",
            ("model.path",),
            needs_labels=False,
        ),
        Command(
            "inspect",
            "Show what is understood of a file or a data set.",
            idle=(*_COMPUTE, "data.skip_bad"),
            needs_labels=False,
        ),
        Command("extract", "Fill the cache with descriptors, here or on Slurm.", writes=("submitit",)),
        Command("compare", "Rank the runs of a sweep.", "FOLDER", ("folder",)),
        Command(
            "view",
            "Write a page that plays a recording, or a strip of its frames.",
            writes=("view.*",),
            needs_labels=False,
            idle=_COMPUTE,
        ),
        Command(
            "study",
            "Build a forced-choice perception study.",
            writes=("study.key.json", "study"),
            idle=_COMPUTE,
        ),
        Command(
            "study score",
            "Score the participants' response files.",
            "KEY RESPONSES",
            ("key", "responses"),
            writes=("study.json", "study.html", "answers.csv"),
        ),
        Command("synthesize", "Write the synthetic walkers as C3D files.", "FOLDER", ("folder",)),
    )
}
