"""The one table of names: which part of the body a marker or joint is, and on which side.

A landmark is a part's word, after ``l`` or ``r`` if it has a side. Names reach it by rules: the side may be a
letter or a word, before the part or after it; and a prefix or suffix that the names share is ignored.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import product

from spdtorch.io.names import marker_key

# Each part's word, then the other words for it. Models of formats 1 and 3 found their joints without the words
# after a +, so new words go there.
_SIDED = """
    asis asi ias sias eias fwt frontwaist waistfront | psis psi ips sips eips bwt backwaist waistback
    | hip hipjoint | hjc | trochanter ftc gt gtr gtro greatertrochanter + troc tro troch gtroc
    | thigh upleg upperleg femur thighbend + legupper | shin leg lowleg lowerleg calf shank tibia + leglower
    | knee + kn | kjc | ankle + ankl footankle | ajc
    | kne kneeout outerknee kneelat kneelateral kneelatepicondyle fle lfc + knel lkn lek lepi knee1
    | kneemed kneemedial kneein innerknee kneemedepicondyle knm mkne mknee fme mfc + kni knem mkn mek mepi
    | ank ankleout outerankle anklelat anklelateral latmalleolus fal lmal + mall lm
    | anklemed anklemedial anklein innerankle medmalleolus med mank mankle tam mmal + ankm mm
    | foot | toe toes toebase toetip footindex bigtoe | heel hee heelfoot fcc calca + hel calc
    | acromion acromium acr sho should shouldertop saj caj ac + acrom acro acromio acm sae topshoulder
    | shoulder + shld shou shoul | sjc | arm upperarm uparm uarm shldr shldrbend humerus + armupper
    | forearm lowerarm lowarm farm forearmbend radius + armlower larm | elbow + elbo elbw | ejc
    | wrist wri + wr wris wrs wrst handwrist | wjc | hand
    | elb elbowout outerelbow elbowlat lelbow epilat armlatepicondyle hle + el lel lee lelb aol
    | elbowmed elbowin innerelbow melbow epimed armmedepicondyle hme + em mel mee melb elbm iel
    | wra wristin wristthumb wristrad wristlat lwrist radialstyloid rsp
        + iwr innerwrist wristradial wrr latwrist lateralwrist wrilat lw rs wts faradius
    | wrb wristout wristpinky wristuln wristmed mwrist ulnarstyloid usp uhe
        + owr outerwrist wristulnar wru medwrist medialwrist wrimed mw us wps faulna
    | fhd fronthead headfront hdf | bhd backhead headback hdb | ear temple auricularis head | eye
    | + frontshoulder shoulderfront fshoulder fsh fsho ash | + backshoulder shoulderback bshoulder bsh bsho psh
    | + collar clavicle collarbone | + upa | + frm fra | + fin | + thi | + tib shn | + mt5
"""
_CENTRAL = """
    pelvis hips hip spinebase hipcenter hipcentre midhip | sacrum sacr sacral vsacral vsac waistback
    | spine spine1 spine01 spinemid spinenavel lowerback abdomen torso + ab l3 l5 midspine
    | spine2 spine02 | spine3 spine03 | chest thorax spinechest + chest1 chest2 chest3 chest4 upperchest
    | c7 cv7 c7spinalprocess + t1 tv1 t2 tv2 spinetop topspine backtop
    | clav ij snj sjn + jn man manubrium sternotch sternalnotch jugularnotch
    | t8 tv8 + t7 tv7 middleback | t10 + t12 | strn sternum px sxs + xiph xyp xiphoid
    | neck neck01 spineshoulder shouldercenter | head | headtop tophead topofhead + ariel vertex
    | nose + forehead
"""
# The parts on the outside and the inside of a joint are also any of its words, beside one for that aspect.
_ASPECTS = ("lat lateral out outer", "med medial in inner")
_JOINT_WORDS = {
    ("elb", "elbowmed"): "elb elbow", ("kne", "kneemed"): "kne knee",
    ("ank", "anklemed"): "ank ankle mal mall malleolus",
}  # fmt: skip
_SIDES = {"l": ("l", "left", "lt"), "r": ("r", "right", "rt")}
_LONGEST_NAME = 64

# Where to find a joint, best first, as landmarks without their side. + takes the middle of several.
# An animator names a joint for the limb that starts there: "arm" is the shoulder, "shoulder" the collarbone.
BY_LIMB = {
    "shoulder": "sjc arm shoulder", "elbow": "ejc elbow forearm", "wrist": "wjc wrist hand",
    "hip": "hjc thigh hip", "knee": "kjc knee shin", "ankle": "ajc ankle foot",
}  # fmt: skip
BY_JOINT = {
    "shoulder": "sjc shoulder acromion frontshoulder+backshoulder arm",
    "elbow": "ejc elb+elbowmed elbow elb forearm", "wrist": "wjc wra+wrb wrist wra wrb hand",
    "hip": "hjc hip trochanter thigh", "knee": "kjc kne+kneemed knee kne shin",
    "ankle": "ajc ank+anklemed ankle ank foot",
}  # fmt: skip
# On the skin, a marker named for a limb is halfway down it.
ON_SKIN = {
    "shoulder": "sjc acromion shoulder frontshoulder+backshoulder",
    "elbow": "ejc elb+elbowmed elbow+elbowmed elb elbow", "wrist": BY_JOINT["wrist"], "hip": "hjc",
    "knee": "kjc kne+kneemed knee+kneemed kne knee", "ankle": "ajc ank+anklemed ankle+anklemed ank ankle",
}  # fmt: skip
HEAD = "lfhd+rfhd+lbhd+rbhd lfhd+rbhd rfhd+lbhd head lear+rear headtop lbhd+rbhd lfhd+rfhd leye+reye nose"

# Ways to write a side in any name, as the left form and the right one, surest first. French has gauche and droite.
_MIRRORS = [
    (re.compile(left), right)
    for left, right in (
        ("left", "right"), ("gauche", "droite"), ("gauche", "droit"), ("links", "rechts"), ("^l", "r"),
        ("l$", "r"), ("l", "r"), ("^g", "d"), ("g$", "d"),
    )
]  # fmt: skip
_SIDED_NAME = re.compile(
    r"(?i:left|right)|(?<![A-Za-z])[LR](?=[A-Z]{2}|[A-Z][a-z])|(?i:(?<![^\W_])[lr](?![^\W_]))"
)


def _words(table: str, legacy: bool) -> dict[str, str]:
    parts = [
        (part.partition("+")[0] if legacy else part.replace("+", "")).split() for part in table.split("|")
    ]
    return {word: words[0] for words in parts for word in words}


@lru_cache
def _spellings(legacy: bool = False, marked_centres: bool = True) -> dict[str, str]:
    """Return the landmark of every name that has no prefix or suffix."""
    by_aspect = {
        spelling: part
        for parts, words in _JOINT_WORDS.items()
        for part, aspects in zip(parts, _ASPECTS, strict=True)
        for word, aspect in product(words.split(), aspects.split())
        for spelling in (word + aspect, aspect + word)
    }
    sided = {
        spelling: side + part
        for word, part in (({} if legacy else by_aspect) | _words(_SIDED, legacy)).items()
        for side, marks in _SIDES.items()
        for mark in marks
        # The side may also come between two words, as in WaistLFront.
        for spelling in (mark + word, word + mark, re.sub(r"(?<=^waist)|^(?!waist)", mark, word))
    }
    # Rigs that mark the sides often mark the centre or middle too.
    forms = ("{}", "c{}", "m{}", "{}c", "{}m") if marked_centres else ("{}",)
    return sided | {
        form.format(word): part for word, part in _words(_CENTRAL, legacy).items() for form in forms
    }


@lru_cache(maxsize=2**14)
def _readings(key: str, legacy: bool) -> dict[tuple[str, str], str]:
    """Return the landmark that a name spells without each possible prefix and suffix."""
    text, spellings = re.sub(r"\W", "", key)[-_LONGEST_NAME:], _spellings(legacy)
    cuts = ((start, stop) for start in range(len(text)) for stop in range(start + 2, len(text) + 1))
    return {(text[:i], text[j:]): spellings[text[i:j]] for i, j in cuts if text[i:j] in spellings}


def as_spelt(keys: Collection[str]) -> dict[str, list[str]]:
    """Like ``all_landmarks``, for the keys that are nothing but a part and its side."""
    spellings, found = _spellings(marked_centres=False), dict[str, list[str]]()
    for key in sorted(spellings.keys() & keys):
        found.setdefault(spellings[key], []).append(key)
    return found


def all_landmarks(keys: Collection[str], legacy: bool = False) -> dict[str, list[str]]:
    """Return the marker keys that name each landmark, the likeliest first.

    >>> all_landmarks(["spine1", "spine", "tail"])
    {'spine': ['spine', 'spine1']}
    """
    votes = Counter(affixes for key in keys for affixes in _readings(key, legacy))
    ranked = sorted(votes, key=lambda affixes: (-votes[affixes], len("".join(affixes)), affixes))
    prefix, suffix = ranked[0] if ranked else ("", "")
    # One name may hold a part's word by chance, and a second prefix that is as common is a second person.
    rivals = [other for other in ranked[1:] if other[1] == suffix and 4 * votes[other] > 3 * votes[ranked[0]]]
    if votes[prefix, suffix] < 3 or any(not other.startswith(prefix) for other, _ in rivals):
        prefix = suffix = ""
    found: dict[str, list[str]] = {}
    ordered = sorted(keys, key=lambda key: (len(key), key))
    for affixes in dict.fromkeys([(prefix, suffix), (prefix, ""), ("", suffix), ("", "")]):
        for key in ordered:
            if landmark := _readings(key, legacy).get(affixes):
                found.setdefault(landmark, []).append(key)
    return found


def landmarks(keys: Collection[str], legacy: bool = False) -> dict[str, str]:
    """Return the likeliest marker key of each landmark that ``keys`` name.

    >>> landmarks(["rigupperarml", "rigupperarmr", "righips", "rigtail"])
    {'pelvis': 'righips', 'larm': 'rigupperarml', 'rarm': 'rigupperarmr'}
    """
    return {landmark: found[0] for landmark, found in all_landmarks(keys, legacy).items()}


def places(found: Collection[str]) -> dict[str, str]:
    """Return where the joints are in a rig with these landmarks: ``ON_SKIN``, ``BY_LIMB`` or ``BY_JOINT``."""
    if "lasis" in found and "rasis" in found:
        return ON_SKIN
    arm_by_limb = "lforearm" in found and "lelbow" not in found and "lelb" not in found
    has_spine_or_shin = any(landmark in found for landmark in ("pelvis", "spine", "chest", "lshin"))
    return BY_LIMB if arm_by_limb or has_spine_or_shin else BY_JOINT


def present(choices: str, found: Collection[str], sides: Sequence[str] = ("",)) -> Iterator[list[str]]:
    """Yield the landmarks of each of the choices that is there on all of the ``sides``.

    >>> list(present("sjc arm shoulder", {"lsjc", "larm", "rarm"}, "lr"))
    [['larm', 'rarm']]
    """
    for choice in choices.split():
        wanted = [side + name for side in sides for name in choice.split("+")]
        if all(landmark in found for landmark in wanted):
            yield wanted


def mirror_partners(markers: Sequence[str]) -> tuple[int, ...]:
    """Return the index of each marker's partner on the other side: its own on the midline, or -1 if it lacks one.

    >>> mirror_partners(["LFIN", "C7", "RFIN", "RBAK", "Tete.G", "Tete.D"])
    (2, 1, 0, -1, 5, 4)
    """
    column = {marker_key(name): index for index, name in enumerate(markers)}
    found = all_landmarks(column)
    central = {key for part in _words(_CENTRAL, False).values() for key in found.get(part, ())}
    swaps = [
        (key, key[: side.start()] + right + key[side.end() :])
        for left, right in _MIRRORS
        for key in sorted(column)
        for side in left.finditer(key)
    ]
    # The two sides may also be spelt differently, as in LASIS and R.ASI.
    swaps += [
        (keys[0], found["r" + part[1:]][0])
        for part, keys in found.items()
        if part[0] == "l" and "r" + part[1:] in found
    ]
    partner: dict[int, int] = {}
    for pair in swaps:
        if all(key in column and key not in central and column[key] not in partner for key in pair):
            left_column, right_column = (column[key] for key in pair)
            partner |= {left_column: right_column, right_column: left_column}
    sided = {key for keys in found.values() for key in keys} - central

    def is_sided(name: str) -> bool:
        key, bare = marker_key(name), name.rpartition(":")[2]
        return key in sided or (key not in central and key != "root" and bool(_SIDED_NAME.search(bare)))

    return tuple(partner.get(index, -1 if is_sided(name) else index) for index, name in enumerate(markers))
