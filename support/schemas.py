"""JSON schemas that are small to send and costly to compile. Each number gives another."""


def optional_properties(count, number=0):
    return {"type": "object", "properties": {f"p{number}_{index}": {"type": "string"} for index in range(count)}}


def multiplied_out(count, number=0):
    return {"allOf": [_either(f"{number}_{index}") for index in range(count)]}


def slow_to_compile(number):
    """Like `multiplied_out`, but behind references, so that only compiling it shows its size."""
    parts = {f"part{index}": _either(f"{number}_{index}") for index in range(10)}
    return {"type": "object", "$defs": parts, "allOf": [{"$ref": f"#/$defs/{name}"} for name in parts]}


def chain_of_references(length):
    links = {f"{index}": {"items": {"$ref": f"#/$defs/{index + 1}"}} for index in range(length)}
    return {"$defs": links | {f"{length}": {"uniqueItems": True}}, "$ref": "#/$defs/0"}


def _either(name):
    return {"anyOf": [{"properties": {key + name: {"type": "string"}}, "required": [key + name]} for key in "ab"]}
