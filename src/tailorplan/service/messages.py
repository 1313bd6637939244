"""The service's requests and replies. These models validate the requests, and make the OpenAPI document."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, ValidationError

from tailorplan.data.labels import listed, suggestion
from tailorplan.errors import InputError

Amount = NonNegativeFloat | dict[str, NonNegativeFloat]
Action = str | int | float | bool | None


class Message(BaseModel):
    """A misspelt key is refused, since ignoring it would change the answer. Null stands for an absent key."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def of(cls, body: Any) -> Self:
        """From parsed JSON. One fault is raised as an InputError."""
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            # An unknown key comes first, since it may be the misspelling of a missing one. Of a union's
            # faults, the innermost names the value.
            fault = max(
                error.errors(), key=lambda each: (each["type"] == "extra_forbidden", len(each["loc"]))
            )
        keys = list(cls.model_fields)
        if not fault["loc"]:
            raise InputError(
                f'Expected a JSON object such as {{"{keys[0]}": [...]}}. /docs shows an example.'
            )
        key, *inside = map(str, fault["loc"])
        if key not in keys:
            hint = suggestion(key[:80], keys)
            raise InputError(f"Unknown key {key!r:.80}.{hint} The keys are {listed(keys, 20)}.")
        where = record_place(key, int(inside[0])) if key == keys[0] and inside else f"`{key}`"
        found = "" if fault["type"] == "missing" else f", found {fault['input']!r:.80}"
        raise InputError(f"{where}: {fault['msg']}{found}. {cls.model_fields[key].description}")


def record_place(key: str, row: int, which: str = "") -> str:
    """A record of the list `key`, for a message."""
    return f"{key[:-1].capitalize()} {row + 1} ({key}[{row}]{which})"


# A record's cells depend on the policy. The library's reader checks them, a column at a time.
class Decide(Message):
    cases: list[dict[str, Any]] = Field(
        min_length=1, description="Give at least one {column: value}: each case, or its rows so far."
    )
    explore: bool | None = Field(None, description="Whether to randomise, true or false. Cases need ids.")
    cap: float | None = Field(
        None, ge=0, le=1, description="With `explore`: the highest chance of departing from the best guess."
    )
    seed: NonNegativeInt | None = Field(None, description="For exploring, in place of the server's own.")
    capacity: dict[str, Amount] | None = Field(None, description="{action: the most cases that may get it}.")
    budget: Amount | None = Field(None, description="The most that these cases' actions may cost.")
    costs: dict[str, NonNegativeFloat] | None = Field(None, description="{action: its cost to the budget}.")
    by: str | None = Field(
        None, description="The name of one column. Limits hold in each of its groups, or are {group: number}."
    )


class Outcomes(Message):
    outcomes: list[dict[str, Any]] = Field(
        min_length=1, description="Give at least one {column: value}. All are kept, or none."
    )
    correct: bool | None = Field(None, description="Whether to replace earlier values, true or false.")


class Decision(Message):
    action: Action = Field(description="Null for a row that follows its case's end.")
    propensity: float | None = Field(description="The action's probability: 1 unless exploring.")
    flag: str = Field(description="Empty, or what the decision lacked, such as a measurement.")
    priority: float | None = Field(None, description="Under limits: the case's gain from a limited action.")
    next_best: Action = Field(None, description="Under limits: the best other action.")


class Decisions(Message):
    decisions: list[Decision] = Field(description="One for each row.")
    policy: str = Field(description="The policy's fingerprint: the start of its file's SHA-256.")


class Counts(Message):
    recorded: int = Field(description="Outcomes that told something new.")
    repeated: int = Field(description="Outcomes that the log had already.")


class Health(Message):
    status: Literal["ok", "degraded"]
    policy: str = Field(description="The fingerprint of the policy that is served.")
    awaiting: int | None = Field(None, description="With --log: the decisions that have no outcome yet.")
    error: str | None = Field(None, description="Why a new policy was refused, or the log cannot be written.")


class Error(Message):
    error: str = Field(description="Where the fault is, and what to do.")
