"""The options that belong to the command line alone. The library's are declared beside its classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from spdtorch.estimators.options import METRICS
from spdtorch.evaluation.permutation import PERMUTATIONS
from spdtorch.io.columns import ROLES
from spdtorch.recognition.options import EXPORT_PARTS
from spdtorch.runtime.options import Choice, Count, Device, Flag, Names, Number, Place, Source, Text

Seed = Annotated[int | None, Count("seeds every random choice; null draws one", least=0, most=2**32 - 1)]
Out = Annotated[str | None, Place("where to write the result")]
Overwrite = Annotated[bool, Flag("let the result replace a file that exists")]
Up = Annotated[str | None, Choice("the vertical axis; null finds it", ("x", "y", "z", "-x", "-y", "-z"))]
ReportMotion = Annotated[bool, Flag("let the page play clips; with false, it holds no one's movement")]
Folder = Annotated[str, Place("the FOLDER of the usage line")]
_COLUMNS = {role: Text(f"the column that gives each clip's {role}; null finds it") for role in ROLES}
_KEY = Place("the study's key, which holds the true labels")


@dataclass
class Data:
    path: Annotated[str | None, Source("a manifest, a folder, a packed .npz or a recording")] = None
    pattern: Annotated[
        str | None, Text("where paths hold subject and label, as in {subject}_{label}_*.c3d")
    ] = None
    labels: Annotated[tuple[str, ...], Names("keep only these classes")] = ()
    columns: Annotated[Mapping[str, str] | None, _COLUMNS] = None
    target: Annotated[tuple[str, ...], Names("the columns of ratings to predict, in place of labels")] = ()
    rename: Annotated[tuple[str, ...], Names("give subjects other names, as in [01:1,Anna:Ann]")] = ()
    skip_bad: Annotated[bool, Flag("leave out files that cannot be read, and record that")] = False


@dataclass
class Runtime:
    device: Annotated[
        str, Device("auto, cpu, cuda or cuda:N; auto takes CUDA if there is one", ("auto", "cpu", "cuda"))
    ] = "auto"
    threads: Annotated[
        int | None, Count("threads to compute on; null is this job's share of the cores", most=4096)
    ] = None
    workers: Annotated[
        int | None, Count("processes to decode files in; null is up to one a thread", most=4096)
    ] = None
    memory_gb: Annotated[
        float | None, Number("the memory budget, in GiB; null follows the memory that the job may use")
    ] = None
    cache: Annotated[
        str | None, Place("the cache folder, or null; auto is $SPDTORCH_CACHE or ~/.cache/spdtorch")
    ] = "auto"
    cache_gb: Annotated[float, Number("the cache's size cap, in GiB")] = 20.0


@dataclass
class Training:
    seed: Seed = 0
    recentre: Annotated[bool, Flag("subtract each subject's mean, found without labels")] = False
    baseline: Annotated[str | None, Text("compare each clip with its subject's clips of this label")] = None
    events: Annotated[bool, Flag("learn the labelled stretches against the rest of their takes")] = False


@dataclass
class Evaluate(Training):
    permutations: Annotated[int, PERMUTATIONS] = 0
    test: Annotated[str | None, Source("train on all of PATH, and score on this data set")] = None
    by: Annotated[tuple[str, ...], Names("also give the scores for each value of these columns")] = ()
    report: Annotated[bool, Flag("write report.html and its figures")] = True
    report_effort: Annotated[
        float, Number("how much work goes into explaining mistakes; 10 explains more")
    ] = 1.0
    report_motion: ReportMotion = True


@dataclass
class Fit(Training):
    out: Out = None
    overwrite: Overwrite = False


@dataclass
class Labelling:
    events: Annotated[bool | None, Flag("find events; null does so if the model was trained for it")] = None
    window: Annotated[float | None, Number("label each window of this many seconds")] = None
    hop: Annotated[
        float | None, Number("seconds between windows; null is half a window, or a quarter for events")
    ] = None
    force: Annotated[bool, Flag("label every take, however unlike the training data")] = False
    reference: Annotated[
        str | None, Place("the takes to calibrate to the person with; null finds them among those to label")
    ] = None


@dataclass
class Predict(Labelling):
    report: Annotated[bool, Flag("write timeline.html, for windows or events")] = True
    report_motion: ReportMotion = True
    out: Out = None
    overwrite: Overwrite = False


@dataclass
class Extract:
    shards: Annotated[int | None, Count("split the work into this many submitit jobs", most=1000)] = None
    executor: Annotated[
        str, Choice("where shards run; auto is Slurm if there is one", ("auto", "slurm", "local"))
    ] = "auto"
    export: Annotated[str | None, Place("also write this .npz, for analysis elsewhere")] = None
    export_parts: Annotated[tuple[str, ...], Names("what it holds")] = EXPORT_PARTS
    export_metric: Annotated[str, Choice("the metric of its prototypes and distances", METRICS)] = "logeuclid"
    overwrite: Overwrite = False


@dataclass
class Slurm:
    partition: Annotated[str | None, Text("the partition")] = None
    account: Annotated[str | None, Text("the account")] = None
    timeout_min: Annotated[int, Count("minutes for each shard")] = 60
    cpus_per_task: Annotated[int, Count("cores for each shard")] = 2
    gpus_per_node: Annotated[int, Count("GPUs for each shard", least=0)] = 0
    mem_gb: Annotated[int, Count("GB of memory for each shard")] = 8


@dataclass
class Compare:
    folder: Folder
    out: Out = None


@dataclass
class View:
    clip: Annotated[str | None, Text("the name of the clip to show, of a data set; null is the first")] = None
    strip: Annotated[
        int | None, Count("write a picture of this many frames instead of a page", least=2, most=100)
    ] = None
    up: Up = None
    out: Out = None
    overwrite: Overwrite = False


@dataclass
class Study:
    out: Out = None
    key: Annotated[str | None, _KEY] = None
    per_cell: Annotated[int, Count("clips for each subject and label")] = 1
    seconds: Annotated[float, Number("the longest stretch shown of a clip")] = 10.0
    deadline: Annotated[float | None, Number("seconds to answer in after a clip")] = None
    up: Up = None
    seed: Seed = None


@dataclass
class StudyScore:
    key: Annotated[str, _KEY]
    responses: Annotated[str, Place("the folder of the participants' files")]
    predictions: Annotated[
        str | None, Place("a run's folder or predictions.csv, to score beside the people")
    ] = None


@dataclass
class Synthesize:
    folder: Folder
