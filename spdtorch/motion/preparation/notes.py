"""Telling the user what cleaning did."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from spdtorch.io import Clip
from spdtorch.io.recording import METRES
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.preparation.plan import Plan
from spdtorch.runtime.wording import listed

_BRIEF = 0.3  # seconds: a shorter clip is named in a note


def _still_frames(plan: Plan) -> int:
    """Count the frames of the still ends that are dropped. ``data.seconds`` may keep some."""
    if not (plan.survey.moving and plan.uncut):
        return 0
    (first, last), whole = plan.survey.moving, plan.whole()
    return (
        whole.length - whole.within(min(first, plan.stretches[0][0]), max(last, plan.stretches[-1][1])).length
    )


def cleaning_notes(clips: Sequence[Clip], plans: Sequence[Plan], layout: Layout, max_gap: float) -> list[str]:
    """Return a sentence for each thing that the plans do, with the clips that it is done to."""
    notes = []

    def note_if(what: str, applies: Callable[[Plan], object]) -> None:
        if names := [clips[plan.source].name for plan in plans if applies(plan)]:
            where = f" ({len(names)} of {len(plans)} clips: {listed(names, 3)})" if len(clips) > 1 else ""
            notes.append(f"{what}{where}.")

    def stated(plan: Plan) -> bool:
        return bool(layout.units) and plan.survey.units in METRES

    remarks = defaultdict(set)
    for plan in plans:
        for note in plan.survey.person.notes:
            remarks[note].add(plan.source)
        if plan.rig:
            remarks[plan.rig.note].add(plan.source)
        if plan.missing:
            names = listed([layout.markers[index] for index in plan.missing], 20)
            remarks[f"Estimated {names} from the other markers"].add(plan.source)
    for note, sources in list(remarks.items())[:20]:
        note_if(note, lambda plan: plan.source in sources)  # noqa: B023  (called at once)
    note_if("Dropped a calibration pose and the next 0.1 s", lambda plan: plan.survey.calibrated)
    note_if("Hardly moves, like a static trial, so its label means little", lambda plan: plan.survey.still)
    brief = f"Has under {_BRIEF:g} s of usable frames, so its label means little"
    note_if(brief, lambda plan: plan.length < _BRIEF * plan.survey.rate)
    repairs = sum(len(plan.repairs) for plan in plans)
    note_if(f"Treated {repairs} spike(s) or swapped marker(s) as gaps", lambda plan: len(plan.repairs))
    note_if(f"Interpolated gaps of up to {max_gap:g} s", lambda plan: len(plan.fills))
    lost = sum(plan.survey.length - plan.whole().length for plan in plans)
    share = lost / max(sum(plan.survey.length for plan in plans), 1)
    what = f"Left out {lost} frames ({share:.1%} of all) for gaps that are longer or at an end"
    note_if(what, lambda plan: plan.whole().length < plan.survey.length)
    still = sum(_still_frames(plan) / plan.survey.rate for plan in plans)
    note_if(f"Dropped {still:.1f} s of stillness before or after the movement", _still_frames)
    note_if(f"Converted positions to {layout.units}", lambda plan: plan.scale != 1 and stated(plan))
    note_if(
        f"Rescaled to {layout.units or 'the common size'}, judging the unstated units by the body's size",
        lambda plan: plan.scale != 1 and not stated(plan),
    )
    if layout.units and not any(plan.rig for plan in plans):
        note_if(f"Took unknown units to be {layout.units}", lambda plan: plan.scale == 1 and not stated(plan))
    if layout.undescribed:
        notes.append(f"Only for the body frame, used {listed(layout.markers[layout.described :], 20)}.")
    return notes
