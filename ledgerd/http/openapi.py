"""The OpenAPI document, made from the types that the routes use."""

import operator
from functools import reduce
from importlib.metadata import version
from typing import Any

import msgspec

from ledger.model.commands import OPS
from ledger.model.habits import Counts
from ledger.remote.client import Problem
from ledger.remote.shelf import ShelfChange
from ledgerd.http.limits import COMMANDS_MAX
from ledgerd.http.reads import READS

_REFERENCE = "#/components/schemas/{name}"
_RESULT = {
    "type": "object",
    "description": "An op's own results are further fields. A refusal has `code` and `message`.",
    "required": ["ok"],
    "properties": {
        "id": {"type": ["string", "null"]},
        "ok": {"type": "boolean"},
        "code": {"type": "string"},
        "message": {"type": "string"},
        "replayed": {"type": "boolean"},
        "credential": {"type": "string"},
        "hold_credential": {"type": "string"},
    },
}
_STATUSES = {
    "400": "Malformed",
    "401": "No valid token or credential",
    "403": "Not for this role, principal or ticket",
    "404": "There is no such thing",
    "408": "Too slow",
    "409": "Refused",
    "413": "Too large",
    "431": "The head is too large",
    "503": "The store cannot be reached, or the server is busy. Send the same again.",
}


def document() -> dict[str, Any]:
    types = [
        reduce(operator.or_, OPS.values()),
        Problem,
        ShelfChange,
        Counts,
        *(read.answer_type for read in READS),
    ]
    (command, problem, shelf_change, counts, *answers), schemas = msgspec.json.schema_components(
        types, ref_template=_REFERENCE
    )
    # JSON Schema's patterns are JavaScript's, which has no \A or \Z.
    portable = msgspec.json.encode(schemas).replace(rb'"\\A', b'"^').replace(rb'\\Z"', b'$"')
    schemas = msgspec.json.decode(portable)
    # Older tools stumble on `prefixItems`, and a pair of one type needs none.
    pair = {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2}
    schemas["HabitCounts"]["properties"]["counts"]["additionalProperties"] = pair
    schemas |= {"Command": command, "Result": _RESULT}
    results = _one_or_many("Result")
    dated = {"type": "object", "description": "A command, with `at`: a time in RFC 3339."}
    paths: dict[str, Any] = {
        "/v1/commands": _post(
            "apply",
            "Apply a command, or an array of them in order.",
            _one_or_many("Command"),
            results,
        ),
        "/v1/shelf_changes": _post(
            "change_shelf",
            "Store or delete the remembered rows of statements. Roles: admin.",
            shelf_change,
            {"type": "object"},
        ),
        "/v1/add_habits": _post(
            "add_habits",
            "Add to how often each key was tried, and was right. Roles: selector, admin.",
            counts,
            {"type": "object"},
        ),
        "/v1/forget_habits": _post(
            "forget_habits",
            "Delete all that tool sessions have learned. Roles: admin.",
            {"type": "object", "additionalProperties": False},
            {"type": "object"},
        ),
        "/v1/imports": _post(
            "import",
            "The same for history. Roles: admin.",
            {"anyOf": [dated, {"type": "array", "items": dated}]},
            results,
        ),
    }
    for read, answer in zip(READS, answers, strict=True):
        terms = msgspec.json.schema(read.terms_type)["$defs"]["Terms"]
        parameters = [
            {
                "name": name,
                "in": "query",
                "required": name in terms["required"],
                "schema": _given(schema),
            }
            for name, schema in terms["properties"].items()
        ]
        paths[read.path] = {
            "get": {
                "operationId": read.path.removeprefix("/v1/"),
                "summary": read.summary,
                "description": f"Roles: {', '.join([*read.roles, 'admin'])}.",
                "parameters": parameters,
                "responses": _responses(answer, problem),
            }
        }
    text = {"description": "Prometheus's text format", "content": {"text/plain": {}}}
    paths["/metrics"] = {"get": {"responses": {**_responses({}, problem), "200": text}}}
    for path, meaning in (("/healthz", "The process is up"), ("/readyz", "It can take commands")):
        responses = {
            "200": _json(meaning, {"type": "object"}),
            "503": _json("Not so", {"type": "object"}),
        }
        paths[path] = {"get": {"security": [], "responses": responses}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "specledger", "version": version("specledger")},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _post(name: str, summary: str, body: object, results: object) -> dict[str, Any]:
    request = {"required": True, "content": {"application/json": {"schema": body}}}
    operation = {"operationId": name, "summary": summary, "requestBody": request}
    return {"post": {**operation, "responses": _responses(results, results)}}


def _one_or_many(name: str) -> dict[str, Any]:
    one = {"$ref": _REFERENCE.format(name=name)}
    return {"anyOf": [one, {"type": "array", "items": one, "maxItems": COMMANDS_MAX}]}


def _given(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema without its null alternative, since a query string has no null."""
    kinds = [kind for kind in schema.get("anyOf", ()) if kind != {"type": "null"}]
    return kinds[0] if kinds else schema


def _responses(answer: object, problem: object) -> dict[str, Any]:
    problems = {status: _json(meaning, problem) for status, meaning in _STATUSES.items()}
    return {"200": _json("Done", answer), **problems}


def _json(description: str, schema: object) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
