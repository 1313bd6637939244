"""The service's OpenAPI document, with the policy's own columns, and a page that shows it."""

import json
from datetime import date
from html import escape
from typing import Any

import numpy as np
from pydantic.json_schema import models_json_schema

from tailorplan._runtime.display import Sheet, Table
from tailorplan.data.encoding import Feature
from tailorplan.data.schema import Schema
from tailorplan.service.entries import EVENT_ID, case_columns, outcome_columns, required_columns
from tailorplan.service.messages import Counts, Decide, Decisions, Error, Health, Outcomes

Json = dict[str, Any]

_STYLE = (
    "body{font:15px/1.5 sans-serif;max-width:60em;margin:2em auto;padding:0 1em}"
    "table{border-collapse:collapse;margin:1em 0}td,th{border-bottom:1px solid #ccc;padding:.2em 1em .2em 0}"
    "pre{background:#f4f4f4;padding:1em;white-space:pre-wrap}"
)
_CELL = ["string", "number", "boolean", "null"]
_REFERENCE = "#/components/schemas/{model}"


def specification(schema: Schema, max_body: int, token: bool) -> Json:
    """OpenAPI 3.1: the models' own schemas, and those of the records, which depend on the policy."""
    names, case, example = schema.names, _case(schema), example_case(schema)
    key = {name: case[name] for name in (names.episode, names.step) if name in case}
    action = _action(schema)
    outcome = key | {
        names.reward: _field(
            ["number", "null"], "What the step cost." if schema.cost else "What the step paid."
        ),
        names.action: action | {"description": "What was really done, if not what was answered."},
        names.ended or "ended": _field(
            ["boolean", "null"], "True if the case has no future after this step."
        ),
        EVENT_ID: _field(_CELL, "Such as an order's number. Outcomes with different ones add up."),
        **{name: _field(_CELL, "As in the policy's log.") for name in outcome_columns(schema)},
    }
    models = (Decide, Decisions, Outcomes, Counts, Health, Error)
    schemas: Json = dict.fromkeys(["Decide", "Case", "Decisions", "Decision", "Outcomes", "Outcome"])
    schemas |= models_json_schema([(m, "validation") for m in models], ref_template=_REFERENCE)[1]["$defs"]
    for name in ("action", "next_best"):
        schemas["Decision"]["properties"][name] |= action
    paid = {name: example[name] for name in key} | {names.reward: 1.0}
    for request, record, columns, required, shown in (
        ("Decide", "Case", case, required_columns(schema), example),
        ("Outcomes", "Outcome", outcome, [names.episode], paid),
    ):
        schemas[record] = {"type": "object", "properties": columns, "required": required}
        schemas[request]["properties"][f"{record.lower()}s"]["items"] = _reference(record)
        schemas[request]["examples"] = [{f"{record.lower()}s": [shown]}]
    paths = {
        "/decide": {"post": _operation("Decide for cases.", "Decide", "Decisions")},
        "/outcomes": {
            "post": _operation("Log what came of decisions. It needs --log.", "Outcomes", "Counts")
        },
        "/health": {"get": _operation("Which policy is served.", None, "Health") | {"security": []}},
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "tailorplan",
            "version": "1",
            "description": f"Decisions from one policy. A request's body may have up to {max_body:,} bytes.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if token else [],
    }


def page(document: Json) -> str:
    """A specification as one HTML page with no script."""
    operations = [
        (
            f"{method.upper()} {path}",
            each["summary"],
            *(_named(each.get(part)) for part in ("requestBody", "responses")),
        )
        for path, methods in document["paths"].items()
        for method, each in methods.items()
    ]
    overview = [document["info"]["description"], Table(("Path", "Meaning", "Body", "Reply"), operations)]
    parts = [Sheet("tailorplan: the service that /openapi.json describes", overview).html()]
    for name, schema in document["components"]["schemas"].items():
        rows = [
            (key, _kind(field), "yes" * (key in schema["required"]), field.get("description", ""))
            for key, field in schema["properties"].items()
        ]
        parts.append(Sheet(name, [Table(("Key", "Value", "Required", "Meaning"), rows)]).html())
        parts += [f"<pre>{escape(json.dumps(each))}</pre>" for each in schema.get("examples", ())]
    head = f'<meta charset="utf-8"><title>tailorplan</title><style>{_STYLE}</style>'
    return f'<!doctype html><html lang="en"><head>{head}</head><body>{"".join(parts)}</body></html>'


def example_case(schema: Schema) -> Json:
    """A made-up case at its first step."""
    return {name: field["examples"][0] for name, field in _case(schema).items() if "examples" in field}


def _case(schema: Schema) -> Json:
    names, space = schema.names, schema.space
    case = {
        names.episode: _field(
            ["string", "integer"], "The case's id, for history, exploring and the log.", "a17"
        )
    }
    if schema.clock:
        time = (
            date(2030, 1, 7).strftime(schema.clock.date_format or "%Y-%m-%d") if schema.clock.calendar else 0
        )
        case[names.step] = _field(["string", "number"], "The row's time, as in the policy's log.", time)
    elif space.horizon == 1 and not schema.ongoing:
        case.setdefault(
            names.step, _field(_CELL, "With --log: a new number or time for a case that returns.")
        )
    else:
        first = space.step_labels(np.zeros(1, int)).tolist()[0]
        case[names.step] = _field(["string", "number"], f"The step. By default the first, {first}.", first)
    known = {
        name: _field("boolean", f"Whether {space.actions[a]!r} may be given.", True)
        for a, name in schema.eligibility_columns
    }
    known |= {feature.name: _feature(feature, "Fixed at the start.") for feature in schema.encoder.features}
    if schema.state_rule is None and (states := [s for s in space.states if s not in space.terminal]):
        start = states[0] if space.start is None else space.start
        known.setdefault(
            names.state, {"enum": states, "description": "The case's state.", "examples": [start]}
        )
    for feature in schema.measured.features:
        known.setdefault(feature.name, _feature(feature, "Measured before this row's action."))
    for name in set(schema.encoder.columns).difference(required_columns(schema)):
        known[name] = _field(_CELL, "Optional: the case's rows before its first action give it.")
    if space.features and space.features.offered:
        known[space.features.offered] = _field(
            _CELL, "The items on offer, as in a|b|c. Null offers all.", None
        )
    for name in case_columns(schema):
        case[name] = known.get(name, _field(_CELL, "As in the policy's log."))
    case[names.action] = _action(schema) | {"description": "On an earlier row: what was done."}
    case[names.reward] = _field(["number", "null"], "On an earlier row: its outcome.")
    for name, columns in schema.wide:
        for step, column in enumerate(columns, 1):
            if column:
                case.setdefault(
                    column, _field(_CELL, f"With one row for each case: {name!r} at step {step}.")
                )
    return case


def _feature(feature: Feature, meaning: str) -> Json:
    if feature.levels is None:
        kinds = ["number", *["boolean"] * feature.binary, "null"]
        return _field(kinds, meaning, float(f"{(feature.typical or [0])[0]:.2g}"))
    levels = [level for level in feature.levels if level != ""]
    seen = ", ".join(map(repr, levels))
    return _field(_CELL, f"{meaning} One of {seen}; any other is flagged.", *levels[:1] or ["other"])


def _action(schema: Schema) -> Json:
    if schema.space.features is None:
        return {"enum": [*schema.space.actions, None]}
    return {"type": ["number", "null"] if schema.space.has_amounts else _CELL}


def _field(kind: str | list[str], meaning: str, *examples: Any) -> Json:
    return {"type": kind, "description": meaning} | ({"examples": list(examples)} if examples else {})


def _reference(name: str) -> Json:
    return {"$ref": _REFERENCE.format(model=name)}


def _operation(summary: str, body: str | None, reply: str) -> Json:
    def content(name: str) -> Json:
        return {"description": name, "content": {"application/json": {"schema": _reference(name)}}}

    operation = {"summary": summary, "responses": {"200": content(reply), "default": content("Error")}}
    return operation | ({"requestBody": content(body) | {"required": True}} if body else {})


def _named(part: Json | None) -> str:
    """The schema's name in an operation's body or responses."""
    return "" if part is None else part.get("200", part)["description"]


def _kind(field: Json) -> str:
    if "enum" in field:
        return ", ".join(map(json.dumps, field["enum"]))
    if "anyOf" in field:
        return " or ".join(map(_kind, field["anyOf"]))
    if "items" in field:
        return f"a list of {field['items']['$ref'].rpartition('/')[2]}"
    return field["type"] if isinstance(field["type"], str) else " or ".join(field["type"])
