"""Telling a thought from its answer."""

from hypothesis import given
from hypothesis import strategies as st

from counterpoint.protocol.events import Token
from counterpoint.protocol.job import ThoughtSyntax
from counterpoint.text.thoughts import ThoughtReader


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "</th", "<", "é", "a b", " ", "\n"]), max_size=10).map("".join),
    st.booleans(),
    st.integers(1, 9),
)
def test_however_a_reply_is_cut_into_tokens_it_splits_as_the_whole_text_does(text, begun, size):
    thought, answer = "", text
    if begun or text.lstrip().startswith("<think>"):
        inside = text if begun else text.lstrip().removeprefix("<think>")
        thought, _, answer = inside.partition("</think>")
        thought, answer = thought.strip(), answer.lstrip()

    reader, data = ThoughtReader(ThoughtSyntax("<think>", "</think>", begun)), text.encode()
    spellings = [data[start : start + size] for start in range(0, len(data), size)]
    steps = [*(reader.push(Token(0, each, 0), each) for each in spellings), reader.finish()]
    assert "".join(step[0] for step in steps) == thought
    assert b"".join(shown for step in steps for _, shown in step[1]).decode() == answer
