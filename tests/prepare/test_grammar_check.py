"""Trying grammars before their jobs are queued."""

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterpoint import Request, RequestError
from support.calls import QUESTION
from support.schemas import slow_to_compile
from support.tools import schema_format

leaves = st.sampled_from(
    [
        {},
        {"type": "string"},
        {"type": "string", "minLength": 2, "maxLength": 3},
        {"type": "string", "pattern": "^[^a-z]+@\\w+$"},
        {"type": "string", "format": "date-time"},
        {"type": "integer", "minimum": -5, "maximum": 120},
        {"type": "number", "exclusiveMinimum": 0},
        {"enum": ["°C", "日本", None, 1.5]},
    ]
)
schemas = st.recursive(
    leaves,
    lambda inner: st.one_of(
        inner.map(lambda items: {"type": "array", "items": items, "minItems": 1}),
        st.lists(inner, min_size=1, max_size=3).map(lambda options: {"anyOf": options}),
        st.dictionaries(st.sampled_from(["a", "name", "größe"]), inner).map(
            lambda properties: {"type": "object", "properties": properties, "required": list(properties)[:2]}
        ),
    ),
    max_leaves=6,
)


def request_for(schema):
    return Request(messages=QUESTION, response_format=schema_format(schema))


@settings(max_examples=100)
@given(schemas)
def test_ordinary_schemas_pass(llm, schema):
    assert llm.frontend.prepare(request_for(schema)).grammar


def test_a_schema_that_nothing_satisfies_is_refused(llm):
    with pytest.raises(RequestError, match="no JSON can satisfy it"):
        llm.frontend.prepare(request_for({"allOf": [{"$ref": "#"}]}))


def test_an_ordinary_schema_passes_hard_ones_that_wait_for_their_longer_trial(llm):
    frontend = llm.frontend
    waiting = [frontend.grammars.trials(frontend.draft_job(request_for(slow_to_compile(each)))) for each in range(8)]
    for brief in [next(trials) for trials in waiting]:
        brief.result()
    longer_trials = [next(trials) for trials in waiting]
    frontend.prepare(request_for({"const": "ordinary"}))
    assert longer_trials[-1].cancel(), "it has begun, so the ordinary schema waited for the others"
    for trial in longer_trials:
        trial.cancel()


def test_trials_go_on_after_their_process_is_killed(llm):
    llm.frontend.prepare(request_for({"const": "before"}))
    for child in psutil.Process().children():
        if "counterpoint.prepare.grammar_trial" in child.cmdline():
            child.kill()
    assert llm.frontend.prepare(request_for({"const": "after"})).grammar
