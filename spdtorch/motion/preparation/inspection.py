"""The text of ``spdtorch inspect``: what was understood of a data set."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median

from spdtorch.io import Clip, Dataset
from spdtorch.io.tables import format_table
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.mend import gaps
from spdtorch.motion.preparation.bodies import advice, one_person_each
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.decoding import survey_clips
from spdtorch.motion.preparation.leaks import check_subjects
from spdtorch.motion.preparation.plan import Plan
from spdtorch.motion.preparation.planner import Planner, no_torso
from spdtorch.motion.preparation.survey import Survey
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed

_MOST_LISTED = 30


def inspect(
    dataset: Dataset, cleaning: Cleaning | None = None, workers: int | None = None, cache: Cache | None = None
) -> tuple[str, bool]:
    """Return a description of the data set, and whether every clip can be used."""
    cleaning = cleaning or Cleaning()
    dataset = one_person_each(dataset, cleaning)
    results = survey_clips(dataset, cleaning, workers, cache)
    surveys = [result for result in results if isinstance(result, Survey)]
    planner = Planner(dataset, results, cleaning)
    # With no torso anywhere, the files are still readable, and their names are what the user needs to see.
    try:
        planner.refuse_copies()
        layout = planner.plan(None, need_torso=any(survey.person.layout.torso for survey in surveys))
        problems = [planner.faults[index] for index in sorted(planner.faults)]
    except DataError as error:
        layout, problems = Layout(()), [str(error)]
    try:
        check_subjects(dataset.clips)
    except DataError as error:
        problems.append(str(error))
    ok = not problems
    if layout.markers and not layout.torso:
        by_clip = {index: plan.survey for index, plan in planner.plans.items()}
        problems.append(no_torso(layout.markers, cleaning) + advice(dataset, by_clip, cleaning))
    facts = {"Clips": f"{len(planner.plans)} usable of {len(dataset)}"}
    if dataset.synthetic:
        facts["Clips"] += " (synthetic)"
    if surveys:
        seconds = [round(survey.length / survey.rate, 2) for survey in surveys]
        facts |= {
            "Length": f"{_span([s.length for s in surveys])} frames, {_span(seconds)} s",
            "Rates": _tally(f"{survey.rate:.4g} Hz" for survey in surveys),
            "Units": _tally(survey.units or "not stated" for survey in surveys),
        }
    if starts := [round(survey.clock_start, 2) for survey in surveys if abs(survey.clock_start) > 0.1]:
        facts["Clock"] = (
            f"starts at {_span(starts)} s in {len(starts)} of {len(surveys)} clips; a manifest's start and end, "
            "and all times here, count from the first frame"
        )
    facts |= _study(dataset.clips)
    if layout.markers:
        facts |= {
            "Markers": f"{layout.described}: {', '.join(layout.markers[: layout.described])}",
            "Torso": "; ".join(f"{role}: {', '.join(names)}" for role, names in layout.roles.items())
            or "none",
            "Gaps": _gaps(list(planner.plans.values())),
        }
    lines = [_wrapped(f"{name:9}", value) for name, value in facts.items()]
    if any(clip.subject or clip.label for clip in dataset.clips):
        lines += ["", _counts(dataset.clips)]
    if any(clip.label for clip in dataset.clips) and planner.plans:
        lines += ["", _lengths(dataset.clips, planner.plans)]
    if len(dataset) > 1 and not all(clip.subject and clip.annotated for clip in dataset.clips):
        planner.notes.append(
            "To evaluate or fit, give subjects and labels in a labels.csv or by data.pattern."
        )
    lines += _repairs(dataset, list(planner.plans.values()))
    if planner.notes:
        lines += ["", "Notes", *(_wrapped("- ", note) for note in planner.notes)]
    lines += ["", "Problems", *(f"- {problem}" for problem in problems)] if problems else ["", "No problems."]
    return "\n".join(lines), ok


def _wrapped(lead: str, text: str) -> str:
    lines = textwrap.wrap(text, 110 - len(lead), break_long_words=False, break_on_hyphens=False)
    return lead + ("\n" + " " * len(lead)).join(lines)


def _span(values: Sequence[float]) -> str:
    low, high = min(values), max(values)
    return f"{low}" if low == high else f"{low} to {high}"


def _tally(values: Iterable[str]) -> str:
    counts = Counter(values).most_common()
    return counts[0][0] if len(counts) == 1 else listed([f"{value} ({count})" for value, count in counts])


def _gaps(plans: Sequence[Plan]) -> str:
    missing: Counter[str] = Counter()
    longest = 0.0
    for plan in (plan for plan in plans if len(plan.survey.gaps)):
        markers = plan.markers
        for column, start, stop in gaps.of_columns(plan.survey.gaps, plan.indices).tolist():
            missing[markers[column]] += stop - start
            longest = max(longest, (stop - start) / plan.survey.rate)
    if not missing:
        return "none"
    frames = sum(plan.survey.length for plan in plans)
    share = missing.total() / sum(plan.survey.length * len(plan.indices) for plan in plans)
    worst = [f"{name} ({100 * count / frames:.2g}%)" for name, count in missing.most_common(5)]
    return f"{100 * share:.2g}% of samples, the longest {longest:.2f} s; most in {', '.join(worst)}"


def _repairs(dataset: Dataset, plans: Sequence[Plan]) -> list[str]:
    """Return a line for each clip with spikes or swaps, that names their markers and times."""
    repaired = [plan for plan in plans if len(plan.repairs)]
    lines = ["", "Spikes and swaps, treated as gaps"] if repaired else []
    for plan in repaired[:_MOST_LISTED]:
        found = [f"{each.marker} at {each.start:.2f} s" for each in plan.named_repairs()]
        lines.append(_wrapped("- ", f"{dataset.clips[plan.source].name}: {listed(found, _MOST_LISTED)}"))
    if len(repaired) > _MOST_LISTED:
        lines.append(f"- and in {len(repaired) - _MOST_LISTED} more clips: inspect a file to see its own")
    return lines


def _study(clips: Sequence[Clip]) -> dict[str, str]:
    """Return what is known of the ratings, the raters and the study's other columns."""
    facts = {}
    means = defaultdict(list)
    for target, values in (item for clip in clips for item in clip.ratings.items()):
        means[target].append(round(fmean(values), 2))
    if means:
        facts["Ratings"] = "; ".join(f"{target}: {_span(values)}" for target, values in means.items())
    raters = [max(1, len(clip.votes), *map(len, clip.ratings.values())) for clip in clips]
    if max(raters, default=0) > 1:
        facts["Raters"] = f"{_span(raters)} for each clip"
    if clips and clips[0].columns:
        facts["Columns"] = listed(
            [title if title.isprintable() else repr(title) for title in clips[0].columns], 30
        )
    return facts


def _lengths(clips: Sequence[Clip], plans: Mapping[int, Plan]) -> str:
    """Return the table of the seconds that are used of each label's clips. A model can tell labels by those alone."""
    seconds = defaultdict(list)
    for index, plan in plans.items():
        seconds[clips[index].label].append(plan.length / plan.survey.rate)
    rows = [
        [label, *(f"{s:.2f}" for s in (min(used), median(used), max(used)))]
        for label, used in sorted(seconds.items())
    ]
    return format_table([["seconds used", "shortest", "median", "longest"], *rows])


def _counts(clips: Sequence[Clip]) -> str:
    """Return the table of clips for each subject and label."""
    counts = Counter((clip.subject, clip.label) for clip in clips)
    subjects, labels = (sorted({pair[side] for pair in counts}) for side in (0, 1))
    rows = [["subject", *(label or "no label" for label in labels), "all"]]
    for name, group in [*((subject, [subject]) for subject in subjects), ("all", subjects)]:
        cells = [sum(counts[subject, label] for subject in group) for label in labels]
        rows.append([name, *map(str, cells), str(sum(cells))])
    return format_table(rows)
