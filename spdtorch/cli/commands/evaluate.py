"""``spdtorch evaluate``"""

from spdtorch import report
from spdtorch.cli.events import evaluate_takes
from spdtorch.cli.job import Job
from spdtorch.cli.methods import chosen, make_model, make_protocol, needs_torso
from spdtorch.evaluation import Evaluation, Protocol, evaluate, format_comparison, train_and_test
from spdtorch.io import Dataset
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.store import Store
from spdtorch.runtime.errors import OptionError

# The scores of each method that the main results list.
_LISTED = "accuracy", "balanced_accuracy", "r", "mae"


def run(job: Job) -> float:
    config = job.config
    descriptor = Descriptor(**config["descriptor"])
    models = {name: make_model(options) for name, options in chosen(config, "model").items()}
    dataset, protocols = _data_and_protocols(job)
    if config["events"]:
        return evaluate_takes(job, dataset, list(models.values()), list(protocols.values()))
    with job.compute() as device:
        prepared = job.prepare(dataset, need_torso=needs_torso(config))
        store = Store(prepared, descriptor, device, job.cache)
        settings = {
            name: config[name] for name in ("seed", "recentre", "baseline", "tune", "permutations", "by")
        }
        table = {}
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
    job.announce(job.folder)
    return main.score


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
