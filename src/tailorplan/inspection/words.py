"""What the names of columns hint at. Within a list, an earlier word is the stronger hint."""

from tailorplan.data.table import words_of

_WORDS = {
    "case": "episode patient subject usubjid subjid participant person customer client user member pupil "
    "student case account pid uid id",
    "cluster": "cluster site centre center clinic hospital school ward store doctor",
    "step": "step stage visit period phase wave round week month day date time timestamp year t",
    "action": "action treatment trt treat tx arm intervention therapy offer dose drug decision variant "
    "assigned treated campaign a",
    "reward": "reward outcome y payoff utility profit revenue result success conversion converted "
    "survived spend score",
    "cost": "cost loss harm died death mortality churn churned",
    "state": "state",
    "next_state": "nextstate",
    "propensity": "propensity pscore",
    "censored": "censored cens",
    "ended": "ended terminated done churned churn died dead death left cancelled",
    "weight": "pweight sampleweight samplingweight surveyweight",
    "before": "baseline base prior previous prev past pre initial history start entry lag",
    "after": "outcome result reward final post after afterwards next future followup follow died death dead "
    "discharge discharged churned converted conversion response responder responded remission relapse "
    "survival survived end ended ltv lifetime eventual eventually later",
}
_RANKS = {role: {word: i for i, word in enumerate(words.split())} for role, words in _WORDS.items()}
_ORDINALS = {"baseline": 0, "first": 1, "second": 2, "third": 3, "fourth": 4}
_UNITS = {*_RANKS["step"], "m", "w", "wk", "v"}


def hint(name: str, role: str) -> float:
    """How well a name suits a role, from 0 for not at all; above 1 if it is no more than a telling word."""
    ranks, words = _RANKS[role], words_of(name)
    letters = "".join(word for word in words if not word.isdecimal())
    if letters in ranks:
        return 2 - ranks[letters] / len(ranks)
    return max((1 - ranks[word] / len(ranks) for word in words if word in ranks and len(word) > 1), default=0)


def numbered(name: str) -> tuple[str, int] | None:
    """The stem and the number of a name such as 'bmi4', 'month4_bmi' or 'baseline_bmi'."""
    words = words_of(name)
    if not (places := [i for i, word in enumerate(words) if word.isdecimal() or word in _ORDINALS]):
        return None
    number = words.pop(places[-1])
    stem = [word for word in words if word not in _UNITS] or words
    return ("_".join(stem), int(_ORDINALS.get(number, number))) if stem else None
