"""``spdtorch stream``"""

import json
import math
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from typing import Any, cast

from spdtorch.cli.job import Job
from spdtorch.cli.saved import load_model, prepare_references, seeks_events
from spdtorch.io.feed import Feed
from spdtorch.models import Prediction
from spdtorch.recognition.timelines.events import Event
from spdtorch.recognition.timelines.scanning import usual_window
from spdtorch.recognition.timelines.stream import Stream
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.wording import listed


def run(job: Job) -> None:
    config = job.config
    if sys.stdin is None or sys.stdin.isatty():
        raise OptionError(
            "`stream` reads a table from standard input, as in `tracker | spdtorch stream MODEL`"
        )
    recogniser = load_model(job)
    with job.compute() as device:
        reference = prepare_references(job, recogniser)
        source = cast(BufferedIOBase, sys.stdin.buffer)
        feed = Feed(source, _report, config["data"]["rate"], recogniser.cleaning.rate)
        markers, window, hop = feed.columns.markers, config["window"], config["hop"]
        settings = {"units": feed.columns.units, "force": config["force"]}
        settings |= {"reference": reference, "device": device}
        stream: Stream[Any]
        if seeks_events(job, recogniser):
            stream = recogniser.stream_events(markers, feed.rate, window, hop, **settings)
        else:
            window = window or usual_window(recogniser)
            stream = recogniser.stream(markers, feed.rate, window, hop, **settings)
        if stream.estimated:
            _report(f"the input lacks {listed(stream.estimated)}, which will be estimated")
        _follow(feed, stream)


def _follow(feed: Feed, stream: Stream[Any]) -> None:
    try:
        for positions, times in feed:
            ignored, fault = stream.clock.ignored, stream.fault
            with _uninterrupted():
                _write(stream.push(positions, times))
            if stream.fault and not fault:
                _report(f"waiting for a usable window: {stream.fault}")
            if count := stream.clock.ignored - ignored:
                _report(f"{count} row(s) up to the time {times[-1]:.3f} were skipped as out of order")
    except KeyboardInterrupt:
        with suppress(DataError):  # nobody was seen
            _write(stream.flush())
        raise
    _write(stream.flush())


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off until the block ends: a stream that was stopped halfway could not give its last events."""
    caught: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if caught:
        signal.raise_signal(signal.SIGINT)


def _report(text: str) -> None:
    print(f"spdtorch: {text}", file=sys.stderr, flush=True)


def _write(result: Prediction | list[Event]) -> None:
    if not len(result):
        return
    if isinstance(result, Prediction):
        header, rows = result.table()
        records = [dict(zip(header[1:], row[1:], strict=True)) for row in rows]
    else:
        records = [event.record() for event in result]
    for record in records:
        # JSON has no infinity, which is the score of a label that a model rules out.
        cells = {name: None if value in ("", -math.inf) else value for name, value in record.items()}
        print(json.dumps(cells), flush=True)
