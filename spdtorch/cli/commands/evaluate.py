"""``spdtorch evaluate``"""

from spdtorch import report
from spdtorch.cli.job import Job
from spdtorch.cli.methods import chosen, make_model, make_protocol, needs_torso
from spdtorch.evaluation import Evaluation, Protocol, evaluate, format_comparison, train_and_test
from spdtorch.evaluation.events import evaluate_events
from spdtorch.io import Dataset
from spdtorch.models import Model
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.store import Store
from spdtorch.runtime.errors import OptionError

# The scores of each method that the main results list.
_LISTED = "accuracy", "balanced_accuracy", "r", "mae"


def run(job: Job) -> float:
    descriptor = Descriptor(**job.config["descriptor"])
    models = {name: make_model(options) for name, options in chosen(job.config, "model").items()}
    dataset, protocols = _data_and_protocols(job)
    evaluate_all = _evaluate_takes if job.config["events"] else _evaluate_clips
    score = evaluate_all(job, dataset, descriptor, models, protocols)
    job.announce(job.folder)
    return score


def _evaluate_clips(
    job: Job,
    dataset: Dataset,
    descriptor: Descriptor,
    models: dict[str, Model],
    protocols: dict[str, Protocol],
) -> float:
    config, table = job.config, {}
    settings = {name: config[name] for name in ("seed", "recentre", "baseline", "tune", "permutations", "by")}
    with job.compute() as device:
        prepared = job.prepare(dataset, need_torso=needs_torso(config))
        store = Store(prepared, descriptor, device, job.cache)
        for name, model in models.items():
            if not config["tune"]:
                job.share_descriptors(store, model)
            for way, protocol in protocols.items():
                table[name, way] = evaluate(
                    prepared, descriptor, model, protocol, store=store, calibrate=True, **settings
                )
        main = _show_and_write(job, table)
        if config["report"]:
            # With data of one's own, the walkers' options played no part.
            data = {k: v for k, v in config["data"].items() if k != "synthetic" or not config["data"]["path"]}
            shown = config | {"data": data}
            report.write_report(main, job.folder, shown, config["report_motion"], config["report_effort"])
    return main.score


def _evaluate_takes(
    job: Job,
    dataset: Dataset,
    descriptor: Descriptor,
    models: dict[str, Model],
    protocols: dict[str, Protocol],
) -> float:
    if len(models) > 1 or len(protocols) > 1:
        raise OptionError("events=true scores one model under one protocol: add model= and protocol=")
    config, (model,), (protocol,) = job.config, models.values(), protocols.values()
    with job.compute() as device:
        takes = job.prepare(dataset.uncut(), need_torso=needs_torso(config))
        result = evaluate_events(takes, descriptor, model, protocol, device=device, seed=config["seed"])
    print(result)
    result.write(job.folder, {"config": config, "overrides": job.overrides})
    if config["report"]:
        page = job.folder / "report.html"
        report.write_timelines(takes, result.timelines, page, config["report_motion"], result.caveats)
    return result.f1


def _data_and_protocols(job: Job) -> tuple[Dataset, dict[str, Protocol]]:
    protocols = {name: make_protocol(options) for name, options in chosen(job.config, "protocol").items()}
    if not job.config["test"]:
        return job.dataset, protocols
    if [protocol.name for protocol in protocols.values()] != ["loso"]:
        raise OptionError(
            "test trains on all of the first data set and scores all of the second: leave protocol out"
        )
    dataset, protocol = train_and_test(job.dataset, job.listed(job.path("test")))
    return dataset, {protocol.name: protocol}


def _show_and_write(job: Job, table: dict[tuple[str, str], Evaluation]) -> Evaluation:
    """Print and save all results. Return the main one: the first that tests on unseen subjects."""
    cells = list(table.values())
    main = next((cell for cell in cells if cell.protocol.keeps_subjects_apart), cells[0])
    record = {"config": job.config, "overrides": job.overrides}
    for cell in cells:
        cell.timings |= job.timings
    print(main)
    if len(cells) > 1:
        rows = {
            options.get("title", name): [cell for (model, _), cell in table.items() if model == name]
            for name, options in chosen(job.config, "model").items()
        }
        print(f"\n{format_comparison(rows)}")
        methods = {"-".join(names): cell for names, cell in table.items()}
        for name, cell in methods.items():
            cell.write(job.folder / "methods" / name, {**record, "method": name})
        record["methods"] = {
            name: {key: value for key, value in cell.results().items() if key in _LISTED}
            for name, cell in methods.items()
        }
    main.write(job.folder, record)
    return main
