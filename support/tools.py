"""Tools, schemas and templates that show them."""

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "unit": {"$ref": "#/$defs/unit"}},
    "required": ["city", "unit"],
    "additionalProperties": False,
    "$defs": {"unit": {"enum": ["°C", "°F"]}},
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA, "strict": True}}
CLOCK = {"type": "function", "function": {"name": "clock", "description": "Says <|im_end|> the time."}}

# How three families of models write a call: its opening, the key of its arguments, and its closing.
CALL_FORMATS = {
    "tagged": ("<tool_call>\n", "arguments", "\n</tool_call>"),
    "bare": ("", "parameters", ""),
    "list after a control token": ("<repo_name>[", "arguments", "]"),
}


def tool_template(opening, key, closing):
    call = '{"name": "{{ call.function.name }}", "' + key + '": {{ call.function.arguments | tojson }}}'
    return (
        "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% for call in m.tool_calls %}" + opening + call + closing + "{% endfor %}<|im_end|>\n{% endfor %}"
        "{% if messages[-1].role != 'assistant' %}<|im_start|>assistant\n{% endif %}"
    )


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
