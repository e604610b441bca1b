"""Tokens to text."""

from hypothesis import given
from hypothesis import strategies as st

from counterpoint.protocol.events import Token
from counterpoint.protocol.job import Job
from counterpoint.text.stream import TextStream
from support.frontends import frontend_with, spoken


@given(st.text("a 日本語😀👩‍🚀é\n", min_size=1))
def test_characters_of_several_tokens_arrive_whole(llm, stock_tokenizer, text):
    ids = stock_tokenizer.encode(text)
    assert spoken(llm.frontend, Job("", [], [], len(ids)), ids) == (text, "length")
    cut, _ = spoken(llm.frontend, Job("", [], [], len(ids) // 2 + 1), ids)
    assert text.startswith(cut)


def test_any_eos_stops(llm, stock_tokenizer):
    frontend = frontend_with(llm, eos_ids=(2, 30))
    assert all(
        spoken(frontend, Job("", [], [], 9), [*stock_tokenizer.encode("Hi"), eos, 99]) == ("Hi", "stop")
        for eos in (2, 30)
    )


@given(st.lists(st.text("abc", min_size=1, max_size=3)), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_nothing_of_a_stop_string_is_released(pieces, stops):
    stream, released, tokens, seen = TextStream(stops, drop_first_space=False), "", [], ""
    for index, piece in enumerate(pieces):
        seen += piece
        stream.push([Token(index, piece.encode(), 0.0)], piece)
        text, new = stream.take(final=stream.stopped or index == len(pieces) - 1)
        released, tokens = released + text, tokens + new
        if stream.stopped:
            break
    assert released == seen[: min((seen.index(stop) for stop in stops if stop in seen), default=None)]
    assert stream.stopped == any(stop in seen for stop in stops)
    assert "".join(token.text for token in tokens).startswith(released)
    assert len("".join(token.text for token in tokens[:-1])) < max(len(released), 1)
