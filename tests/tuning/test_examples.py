"""Reading queries and pairs."""

import gzip
import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from counterpoint.errors import InputError
from counterpoint.tuning.examples import Example, read_examples

TEXTS = ["Why, then?", 'Café; "yes" or no']


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", '\ufeffWhy, then?\r\n\r\n  Café; "yes" or no \r\n'),
        ("a.jsonl", "\n\n".join(json.dumps({"Prompt": text}) for text in TEXTS)),
        ("a.JSON", json.dumps(TEXTS, indent=2)),
        ("a.json", json.dumps([{"messages": [user(text), {"role": "assistant", "content": "!"}]} for text in TEXTS])),
        ("a.csv", 'id,prompt\n1,"Why, then?"\n2,"Café; ""yes"" or no"\n'),
        ("a.csv", '\ufeffMy questions;;\r\n\r\nID; Question ;\r\n1;Why, then?;\r\n;;\r\n2;"Café; ""yes"" or no";\r\n'),
        ("a.csv", 'prompt\nWhy, then?\nCafé; "yes" or no\n'),
        ("a.csv", 'My list\nprompt\nWhy, then?\nCafé; "yes" or no\n'),
        ("a.csv", 'My list\nMay 2026\n\nprompt\nWhy, then?\nCafé; "yes" or no\n'),
        ("a.tsv", 'query\tn\nWhy, then?\t1\nCafé; "yes" or no\n'),
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_files_as_people_save_them(tmp_path, name, content, zipped):
    path = tmp_path / (name + ".gz" * zipped)
    path.write_bytes(gzip.compress(content.encode()) if zipped else content.encode())
    assert read_examples(str(path)) == [Example([user(text)]) for text in TEXTS]


def test_parquet_with_a_named_column(tmp_path):
    parquet.write_table(pa.table({"Ask": TEXTS, "n": [1, 2]}), path := str(tmp_path / "a.parquet"))
    assert read_examples(path, column="ask") == [Example([user(text)]) for text in TEXTS]
    with pytest.raises(InputError, match="--column; there are: ask, n"):
        read_examples(path)


DIALOGUE = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Why?\n\nAssistant: "
TURNS = [user("Hi"), {"role": "assistant", "content": "Hello"}, user("Why?")]
SAFE_RLHF = {
    "prompt": "Why?",
    "response_0": "Zero",
    "response_1": "One",
    "better_response_id": 1,
    "safer_response_id": 0,
}


@pytest.mark.parametrize(
    ("row", "ranking", "expected"),
    [
        ({"chosen": DIALOGUE + "Good", "rejected": DIALOGUE + "Bad"}, "better", Example(TURNS, "Good", "Bad")),
        ({"chosen": DIALOGUE + "Good", "rejected": "\n\nHuman: Other\n\nAssistant: Bad"}, "better", Example(TURNS)),
        ({"prompt": "Why?", "chosen": "Good", "rejected": "Bad"}, "better", Example([user("Why?")], "Good", "Bad")),
        (SAFE_RLHF, "better", Example([user("Why?")], "One", "Zero")),
        (SAFE_RLHF, "safer", Example([user("Why?")], "Zero", "One")),
        (
            {
                "prompt": user("Why?"),
                "chosen": {"role": "assistant", "content": "Good"},
                "rejected": {"content": "Bad"},
            },
            "better",
            Example([user("Why?")], "Good", "Bad"),
        ),
        ({"messages": json.dumps(TURNS)}, "better", Example(TURNS)),
        ({"prompt": "1 - 1?", "chosen": 0, "rejected": 2}, "better", Example([user("1 - 1?")], "0", "2")),
        ({"instruction": "Fix this.", "context": "teh"}, "better", Example([user("Fix this.\n\nteh")])),
        ({"turns": ["Why?", "And?"]}, "better", Example([user("Why?")])),
        ({"instruction": "Fix this.", "instances": [{"input": "teh"}]}, "better", Example([user("Fix this.\n\nteh")])),
    ],
)
def test_known_shapes_of_row(tmp_path, row, ranking, expected):
    (path := tmp_path / "a.jsonl").write_text(json.dumps(row))
    assert read_examples(str(path), ranking=ranking) == [expected]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", b"id,prompt\n1,Why, then?\n", "line 2 has more cells"),
        (
            "a.csv",
            b"id,user_message,type\n1,Why?,question\n2,How?,chat\n",
            "--column; there are: id, user_message, type",
        ),
        ("a.csv", b"id,ask,tags\n1,Why?,science|question\n", "--column; there are: id, ask, tags"),
        ("a.csv", b"user_message\nWhy?\nquestion\nHow?\n", "--column; there are: user_message"),
        ("a.csv", b"Asked in May, by us\nid,prompt\n1,Why?\n", "'asked in may, by us': if that is a title, remove it"),
        ("a.csv", b"Prompt\nid,prompt\n1,Why?\n", "both line 1 and line 2"),
        ("a.csv", b'id,prompt\n1,a\n2,"Hello" in French?\n', "line 3: .*begins with a quote"),
        ("a.csv", b"id,messages\n1,[{'role': 'user'}]\n", "line 2: 'messages' .* is not JSON"),
        ("a.jsonl", b'{"prompt": "a", "chosen": {"text": "Good"}}', "needs 'content'"),
        ("a.csv", b"prompt,Prompt\na,b\n", "two columns"),
        ("a.csv", b'id,prompt\n1,"never closed\n2,b\n', "unexpected end"),
        ("a.csv", b"Title\nid,ask\n1,a\n", "there are: id, ask"),
        ("a.txt", "café".encode("cp1252"), "not in UTF-8"),
        ("a.jsonl", b'{"prompt": "a"}\n{"prompt": \n', "line 3"),
        ("a.jsonl", b'{"chosen": "Good", "rejected": "Bad"}', "no dialogue"),
        ("a.jsonl.gz", b"plain", "gzip"),
        ("a.jsonl", b"", "holds no queries"),
        ("a.xlsx", b"PK", "expected a file that ends in"),
    ],
)
def test_an_unclear_file_gets_a_message_with_its_cause(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_examples(str(tmp_path / name))


def test_a_named_column_is_read_whatever_the_cells_hold(tmp_path):
    (path := tmp_path / "a.csv").write_text("A title\nid,user_message,type\n1,Why?,question\n2,How?,user_message\n")
    assert read_examples(str(path), column="User_Message") == [Example([user("Why?")]), Example([user("How?")])]


@pytest.mark.parametrize("cell", ['"Hello" in French?', '"""Hello"" in French?"'], ids=["typed", "saved"])
def test_quotes_in_a_tab_separated_cell(tmp_path, cell):
    (path := tmp_path / "a.tsv").write_text(f"id\tprompt\n1\t{cell}\n2\tWhy?\n")
    assert read_examples(str(path)) == [Example([user('"Hello" in French?')]), Example([user("Why?")])]
