"""What each format of the policy file can hold."""

from collections.abc import Collection

NEWEST = 3

_FIRST = {
    "policy": "schema learned report training shortfalls",
    "schema": "space encoder allowed cost eligibility state_rule names",
    "space": "states actions horizon terminal reward_range start first_step ordered",
    "column-names": "episode step state action reward next_state propensity censored cluster",
    "state-rule": "columns edges",
    "encoder": "columns features",
    "feature": "name levels typical has_gaps binary",
    "training": "fingerprints low high mean",
    "shortfalls": "drawn most",
    "model": "support transitions rewards terminal allowed visits reward_range penalty",
    "support": "n_states n_actions offsets following",
    "known-array": "chances horizon",
    "known-function": "used support horizon features",
    "pooled": "scaling members shares offsets outcomes phases prior stand_in stand_in_share link low span "
    "limits",
    "pooled-inputs": "column knots levels",
    "pooled-member": "inputs units mean deviation offsets slots values",
    "estimator-transitions": "support counts outcome correction tilt",
    "estimator-rewards": "support means error correction",
    "estimator-correction": "features outputs resampled share",
    "features": "centre scale bounds level period n_actions detailed",
    "estimator-outputs": "estimators size classifies",
    "estimator": "data pickled n_rows",
    "paper-model": "support transitions rewards terminal allowed visits reward_range penalty accepted starts "
    "beta sinks short",
    "paper-transitions": "support horizon fits",
    "paper-rewards": "support horizon fits bounds unfitted",
    "paper-fit": "step pair following curves estimator classifies",
    "paper-curve": "centre scale bounds terms link low width weights root error",
    "fit-report": "episodes transitions rewards",
    "validation": "family loss weight",
    "adaptive-report": "episodes totals bounds epsilon delta fit",
    "paper-report": "method loss budget episodes contexts aimed samples reach left_out short oracle_calls "
    "beta gamma epsilon prescribed unmet warnings",
}

_THIRD = {  # what format 3 adds: fields, or with none a whole record
    "history": "grades",
    "precedent": "chances reach margin rarest",
    "blend": "value",
    "model": "practice",
    **dict.fromkeys(("behaviour-policy", "boosted-q", "latent", "imitation", "fixed-action"), ""),
}


def first_fields(tag: str) -> list[str]:
    """The fields that format 1 has for this tag. Its readers need each of them, and accept no other."""
    return _FIRST.get(tag, "").split()


def lowest_format(tag: str, fields: Collection[str]) -> int:
    """The first format that can hold a record with these fields."""
    if tag in _THIRD and (not _THIRD[tag] or set(fields) & set(_THIRD[tag].split())):
        return 3
    return 1 if tag in _FIRST and set(fields) == set(first_fields(tag)) else 2
