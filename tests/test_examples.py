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
