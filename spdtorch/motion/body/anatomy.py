"""Reading marker and joint names: which side, and which part of the body.

A landmark is a part's word, after ``l`` or ``r`` if it has a side. Names reach it by rules: the side may be a
letter or a word, before the part or after it; and a prefix or suffix that the names share is ignored.
"""

import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache

# Each part's word, then the other words for it.
_SIDED = """
    asis asi ias sias eias fwt frontwaist waistfront | psis psi ips sips eips bwt backwaist waistback
    | hip hipjoint | hjc | trochanter ftc gt gtr gtro greatertrochanter | thigh upleg upperleg femur thighbend
    | shin leg lowleg lowerleg calf shank tibia | knee | kjc | ankle | ajc | foot
    | kne kneeout outerknee kneelat kneelateral kneelatepicondyle fle lfc
    | kneemed kneemedial kneein innerknee kneemedepicondyle knm mkne mknee fme mfc
    | ank ankleout outerankle anklelat anklelateral latmalleolus fal lmal
    | anklemed anklemedial anklein innerankle medmalleolus med mank mankle tam mmal
    | toe toes toebase toetip footindex bigtoe | heel hee heelfoot fcc calca
    | acromion acromium acr sho should shouldertop saj caj ac | shoulder | sjc
    | arm upperarm uparm uarm shldr shldrbend humerus | forearm lowerarm lowarm farm forearmbend radius
    | elbow | ejc | wrist wri | wjc | hand
    | elb elbowout outerelbow elbowlat lelbow epilat armlatepicondyle hle
    | elbowmed elbowin innerelbow melbow epimed armmedepicondyle hme
    | wra wristin wristthumb wristrad wristlat lwrist radialstyloid rsp
    | wrb wristout wristpinky wristuln wristmed mwrist ulnarstyloid usp uhe
    | fhd fronthead headfront hdf | bhd backhead headback hdb | ear temple auricularis head | eye
"""
_CENTRAL = """
    pelvis hips hip spinebase hipcenter hipcentre midhip | sacrum sacr sacral vsacral vsac waistback
    | spine spine1 spine01 spinemid spinenavel lowerback abdomen torso | spine2 spine02 | spine3 spine03
    | chest thorax spinechest | c7 cv7 c7spinalprocess | clav ij snj sjn | t8 tv8 | t10 | strn sternum px sxs
    | neck neck01 spineshoulder shouldercenter | head | headtop tophead topofhead | nose
"""
_SIDES = {"l": ("l", "left", "lt"), "r": ("r", "right", "rt")}
_LONGEST_NAME = 64


def _words(table: str) -> dict[str, str]:
    return {word: part.split()[0] for part in table.split("|") for word in part.split()}


_SPELLINGS = {
    spelling: side + part
    for word, part in _words(_SIDED).items()
    for side, marks in _SIDES.items()
    for mark in marks
    # The side may also come between two words, as in WaistLFront.
    for spelling in (mark + word, word + mark, re.sub(r"(?<=^waist)|^(?!waist)", mark, word))
} | {
    # Rigs that mark the sides often mark the centre or middle too.
    spelling: part
    for word, part in _words(_CENTRAL).items()
    for spelling in (word, "c" + word, "m" + word, word + "c", word + "m")
}


@lru_cache(maxsize=2**14)
def _readings(key: str) -> dict[tuple[str, str], str]:
    """Return the landmark that a name spells without each possible prefix and suffix."""
    text = re.sub(r"\W", "", key)[-_LONGEST_NAME:]
    cuts = ((start, stop) for start in range(len(text)) for stop in range(start + 2, len(text) + 1))
    return {(text[:i], text[j:]): _SPELLINGS[text[i:j]] for i, j in cuts if text[i:j] in _SPELLINGS}


def landmarks(keys: Collection[str]) -> dict[str, str]:
    """Return the marker key of each landmark that ``keys`` name.

    >>> landmarks(["rigupperarml", "rigupperarmr", "righips", "rigtail"])
    {'pelvis': 'righips', 'larm': 'rigupperarml', 'rarm': 'rigupperarmr'}
    """
    votes = Counter(affixes for key in keys for affixes in _readings(key))
    ranked = sorted(votes, key=lambda affixes: (-votes[affixes], len("".join(affixes)), affixes))
    prefix, suffix = ranked[0] if ranked else ("", "")
    # One name may hold a part's word by chance, and a second prefix that is as common is a second person.
    rivals = [other for other in ranked[1:] if other[1] == suffix and 4 * votes[other] > 3 * votes[ranked[0]]]
    if votes[prefix, suffix] < 3 or any(not other.startswith(prefix) for other, _ in rivals):
        prefix = suffix = ""
    found: dict[str, str] = {}
    for affixes in dict.fromkeys([(prefix, suffix), (prefix, ""), ("", suffix), ("", "")]):
        for key in sorted(keys, key=lambda key: (len(key), key)):
            if landmark := _readings(key).get(affixes):
                found.setdefault(landmark, key)
    return found
