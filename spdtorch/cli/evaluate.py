"""``spdtorch evaluate``"""

from spdtorch.cli.job import Job
from spdtorch.cli.methods import chosen, make_model, make_protocol
from spdtorch.evaluation import Evaluation, evaluate, format_comparison
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.store import Store


def run(job: Job) -> float:
    config = job.config
    descriptor = Descriptor(**config["descriptor"])
    models = {name: make_model(options) for name, options in chosen(config, "model").items()}
    protocols = {name: make_protocol(options) for name, options in chosen(config, "protocol").items()}
    with job.compute() as device:
        prepared = job.prepare(need_torso=descriptor.needs_torso)
        store = Store(prepared, descriptor, device, job.cache)
        settings = {"seed": config["seed"], "recentre": config["recentre"], "store": store}
        table: dict[str, list[Evaluation]] = {}
        for name, model in models.items():
            job.share_descriptors(store, model)
            title = chosen(config, "model")[name].get("title", name)
            table[title] = [
                evaluate(prepared, descriptor, model, way, **settings) for way in protocols.values()
            ]
        main = _show_and_write(job, table, [f"{model}-{way}" for model in models for way in protocols])
        if config["report"]:
            from spdtorch.report import write_report

            write_report(main, job.folder, config)
    job.announce(job.folder)
    return main.balanced_accuracy


def _show_and_write(job: Job, table: dict[str, list[Evaluation]], names: list[str]) -> Evaluation:
    """Return the run's own result: the first that keeps subjects apart, whatever the scores."""
    cells = [evaluation for row in table.values() for evaluation in row]
    main = next((cell for cell in cells if cell.protocol.keeps_subjects_apart), cells[0])
    record = {"config": job.config, "overrides": job.overrides}
    for cell in cells:
        cell.timings |= job.timings
    print(main)
    if len(cells) > 1:
        print(f"\n{format_comparison(table)}")
        methods = {}
        for name, cell in zip(names, cells, strict=True):
            cell.write(job.folder / "methods" / name, {**record, "method": name})
            methods[name] = {"accuracy": cell.accuracy, "balanced_accuracy": cell.balanced_accuracy}
        record["methods"] = methods
    main.write(job.folder, record)
    return main
