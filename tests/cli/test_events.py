"""Sessions on the command line: scoring, finding events, and following a live feed."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from spdtorch.cli.main import main
from spdtorch.models import Stream
from tests.sessions import RATE, session, table, write_sessions


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Three people's sessions in ``train``, a fourth's in ``new``, and a model of events and one of clips."""
    folder = tmp_path_factory.mktemp("lab")
    write_sessions(folder / "train")
    write_sessions(folder / "new", [10])
    for name, options in (("events", ["events=true"]), ("clips", [])):
        assert main(["fit", str(folder / "train"), *options, f"out={folder / name}.npz"]) == 0
    return folder


@pytest.fixture
def stream(spdtorch, monkeypatch):
    def run(lines, *words):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
        outcome = spdtorch("stream", *words)
        assert outcome.status == 0, outcome.err
        return [json.loads(line) for line in outcome.out.splitlines()], outcome.err

    return run


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_evaluate_scores_the_whole_takes_of_left_out_people(spdtorch, lab):
    outcome = spdtorch("evaluate", lab / "train", "events=true")
    results, found = outcome.results, rows(outcome.folder / "predictions.csv")
    assert results["f1"] == 2 * sum(int(row["hit"]) for row in found) / (len(found) + 12) > 0.9
    assert [subject["name"] for subject in results["subjects"]] == ["s0", "s1", "s2"]
    assert all(f"{name}_interval" in results for name in ("f1", "false_alarms_per_minute", "onset_error"))
    assert "false alarms a minute" in outcome.out and (outcome.folder / "report.html").exists()


def test_a_second_labs_sessions(spdtorch, lab):
    results = spdtorch(
        "evaluate", lab / "train", "events=true", f"test={lab / 'new'}", "report=false"
    ).results
    assert [(subject["name"], subject["hits"]) for subject in results["subjects"]] == [("s10", 4)]


def test_predict_writes_the_events_their_page_and_a_table_for_elan(spdtorch, lab):
    outcome = spdtorch("predict", lab / "events.npz", lab / "new")
    found, true = rows(outcome.folder / "predictions.csv"), session(10)[1]
    assert list(found[0]) == ["clip", "start", "end", "predicted", "probability"]
    assert [row["predicted"] for row in found] == [label for *_, label in true]
    assert [float(row["start"]) for row in found] == pytest.approx([start for start, *_ in true], abs=0.4)
    assert "event F1               1.000" in outcome.out and (outcome.folder / "timeline.html").exists()
    assert len((outcome.folder / "elan/s10.csv.txt").read_text().splitlines()) == 1 + 2 * len(true)


def test_a_long_take_given_whole_gets_no_label_but_advice(spdtorch, lab):
    outcome = spdtorch("predict", lab / "clips.npz", lab / "new/s10.csv", "out=whole.csv")
    assert rows("whole.csv")[0]["predicted"] == "" and "events=true" in outcome.out


def test_a_timelines_score_counts_every_window_of_the_take(spdtorch, lab):
    outcome = spdtorch("predict", lab / "clips.npz", lab / "new", "window=1", "force=true", "out=windows.csv")
    windows, (take, true) = rows("windows.csv"), session(10)
    assert float(windows[-1]["end"]) == pytest.approx(len(take.positions) / RATE)
    right = sum(
        start <= (float(row["start"]) + float(row["end"])) / 2 < end and row["predicted"] == label
        for row in windows
        for start, end, label in true
    )
    assert f"{right / len(windows):.1%} of {len(windows)} windows" in outcome.out


@pytest.mark.parametrize("words", [["events.npz"], ["clips.npz", "events=true"], ["clips.npz", "window=1"]])
def test_the_stream_writes_the_rows_of_predict_despite_dropped_and_malformed_rows(
    spdtorch, stream, lab, words
):
    lines, model = table(session(10)[0]), lab / words[0]
    sent = [*lines[:60], "0.1,oops", *lines[63:200], lines[150], *lines[220:]]
    Path("take.csv").write_text("\n".join([*lines[:60], *lines[63:200], *lines[220:], ""]))
    assert spdtorch("predict", model, "take.csv", *words[1:], "out=expected.csv").status == 0
    records, errors = stream(sent, model, *words[1:])
    assert "line 61 was skipped" in errors and "1 row(s)" in errors and records
    for record, row in zip(records, rows("expected.csv"), strict=True):
        expected = {
            name: float(row[name]) if isinstance(value, float) else row[name] or None
            for name, value in record.items()
        }
        assert record == pytest.approx(expected, abs=1e-5) and set(row) - set(record) == {"clip"}


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    ("ending", "status", "message"), [("interrupt", 130, "spdtorch: interrupted\n"), ("close", 141, "")]
)
def test_a_live_event_comes_at_once_and_the_stream_ends_cleanly(lab, monkeypatch, ending, status, message):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    take, true = session(10)
    lines, pipes = table(take), dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    enough = round((true[0][1] + 2.2) * RATE)
    with subprocess.Popen(
        [sys.executable, "-m", "spdtorch", "stream", lab / "events.npz"],
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit it ignored
        **pipes,
    ) as process:
        print(*lines[:enough], sep="\n", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["predicted"] == true[0][2]
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            print(*lines[enough : enough + 250], sep="\n", file=process.stdin, flush=True)
        assert (process.wait(), process.stderr.read()) == (status, message)


def test_the_stream_says_which_hidden_marker_it_waits_for(spdtorch, lab, monkeypatch):
    take, _ = session(10)
    take.positions[:, take.markers.index("RANK")] = float("nan")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(table(take)).encode())))
    waiting, failure = spdtorch("stream", lab / "events.npz").err.splitlines()
    assert "waiting" in waiting and "RANK" in waiting and "gave no window" in failure


def test_ctrl_c_in_the_midst_of_labelling_loses_no_event(spdtorch, stream, lab, monkeypatch):
    take, true = session(10)
    lines = table(take)[: round(true[-1][1] * RATE) + 8]
    expected, _ = stream(lines, lab / "events.npz")
    push = Stream.push
    monkeypatch.setattr(Stream, "push", lambda *given: signal.raise_signal(signal.SIGINT) or push(*given))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join([*lines, ""]).encode())))
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit it ignored
    outcome = spdtorch("stream", lab / "events.npz")
    signal.signal(signal.SIGINT, usual)
    assert outcome.status == 130 and len(expected) == len(true)
    assert list(map(json.loads, outcome.out.splitlines())) == expected


def test_ratings_over_time_but_no_events(spdtorch, stream, lab):
    listing, forces = rows(lab / "train/labels.csv"), {"wave": 1, "kick": 2}
    lines = [
        f"{lab / 'train' / row['file']},{row['subject']},{row['start']},{row['end']},{forces[row['label']]}"
        for row in listing
    ]
    Path("rated.csv").write_text("\n".join(["file,subject,start,end,force", *lines]))
    assert spdtorch("fit", "rated.csv", "data.target=force", "out=m.npz").status == 0
    assert "r" in spdtorch("predict", "m.npz", "rated.csv", "out=rated-clips.csv").out.split()
    assert [round(float(row["predicted_force"])) for row in rows("rated-clips.csv")] == [
        int(line[-1]) for line in lines
    ]
    records, _ = stream(table(session(10)[0]), "m.npz", "force=true")
    assert all(one["low_force"] < one["predicted_force"] < one["high_force"] for one in records) and records
    assert "finds no events" in spdtorch("predict", "m.npz", lab / "new", "events=true").err
