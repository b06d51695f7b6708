"""OpenAPI descriptions of the response bodies, generated from the result classes."""

from typing import Any

from partsight._json import build_json_schema


def describe_response(record_type: Any = dict, /, **key_types: Any) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses` for a body with the JSON keys of `record_type`, plus `key_types`."""
    return {200: describe_json_body(record_type, **key_types)}


def describe_json_body(record_type: Any = dict, /, **key_types: Any) -> dict[str, Any]:
    """Return an OpenAPI response object with the keys of `record_type`, plus `key_types` (key to type)."""
    schema = build_json_schema(record_type)
    added_properties = {key: build_json_schema(key_type) for key, key_type in key_types.items()}
    schema["properties"] = added_properties | schema.get("properties", {})
    schema["required"] = list(dict.fromkeys([*key_types, *schema.get("required", ())]))
    return {"content": {"application/json": {"schema": schema}}}
