"""``spdtorch predict``"""

from dataclasses import replace

from spdtorch.cli.job import Job
from spdtorch.io.tables import format_table
from spdtorch.models import Recogniser

_MOST_SHOWN = 200


def run(job: Job) -> None:
    config, path = job.config, job.output("predictions.csv")
    recogniser = Recogniser.load(job.path("model.path"))
    reading = {name: config["data"][name] for name in ("person", "rate", "names") if config["data"][name]}
    with job.compute() as device:
        cleaning, need_torso = replace(recogniser.cleaning, **reading), recogniser.descriptor.needs_torso
        prepared = job.prepare(cleaning=cleaning, layout=recogniser.layout, need_torso=need_torso)
        prediction = recogniser.predict(
            prepared, config["window"], config["hop"], device=device, cache=job.cache
        )
    prediction.write(path)
    header, rows = prediction.table()
    shown = [[cell if isinstance(cell, str) else f"{cell:.3f}" for cell in row] for row in rows[:_MOST_SHOWN]]
    print(format_table([header, *shown]))
    if len(rows) > len(shown):
        print(f"... and {len(rows) - len(shown):,} more rows")
    if recogniser.synthetic:
        print("The model was trained on synthetic data: its labels say nothing of real people.")
    job.announce(path)
