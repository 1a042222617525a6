"""Reading a user's list of class names."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vmmr.core.errors import VmmrError
from vmmr.data.class_list import read_class_list


def parse_class_list(directory, content):
    """Write `content`, which is text or bytes, to `classes.txt` and read it as a class list."""
    file = directory / "classes.txt"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_class_list(file)


@pytest.mark.parametrize(
    "text",
    [
        "Audi A4\nBMW X5\n",
        "\ufeffAudi A4\r\n\r\n  BMW   X5  \r\naudi a4",
        "# our fleet\n- Audi A4\n- BMW X5\n",
        "1. Audi A4\n2. BMW X5\n",
        "Audi A4, BMW X5",
        '["Audi A4", "BMW X5"]',
        "Audi,A4\nBMW,X5\n",
        ",model,remarks,make\n0,A4,,Audi\n1,X5,checked,BMW\n",
        "Our fleet;\n\nMake;Model\nAudi;A4\n;\nBMW;X5\n",
        'class\n"Audi A4"\n"BMW X5"\n',
        "make\tmodel\nAudi\tA4\nmake\tmodel\nBMW\tX5\n",
    ],
)
def test_read_class_list_accepts_common_formats(tmp_path, text):
    assert parse_class_list(tmp_path, text) == ["Audi A4", "BMW X5"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "at least 2 classes, but lists 0"),
        ("Audi\naudi\n", "at least 2 classes, but lists 1"),
        ("Citroën\nAudi".encode("utf-16"), "not UTF-8"),
        ("Audi\n" + "x" * 300, "is not a valid class name"),
        ("Audi\n" * 300_000, "limit of 1 MB"),
    ],
    ids=["empty", "one class", "utf-16", "long name", "large file"],
)
def test_read_class_list_rejects_invalid_file(tmp_path, content, message):
    with pytest.raises(VmmrError, match=f"classes.txt.*{message}"):
        parse_class_list(tmp_path, content)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["Audi", "BMW", "A4", "make", *',;\t\n\n"#- ', "\0", "é"])))
def test_read_class_list_returns_distinct_names_or_raises(tmp_path_factory, tokens):
    try:
        names = parse_class_list(tmp_path_factory.getbasetemp(), "".join(tokens))
    except VmmrError as error:
        assert "classes.txt" in str(error)
    else:
        assert len({name.lower() for name in names}) == len(names) >= 2
        assert all(name == name.strip() for name in names)


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("0 Audi\n1 Mazda 3", ["Audi", "Mazda 3"]),
        ("Audi: 1\nMazda 3: 2", ["Audi", "Mazda 3"]),
        ("Mazda 3\nFiat 500", ["Mazda 3", "Fiat 500"]),
        ("Audi\n\nTypes:\nbus", ["Audi", "bus"]),
        ("manufacturer,model\nFord,Focus\nMazda,3", ["Ford Focus", "Mazda 3"]),
    ],
)
def test_indices_and_section_titles_are_not_names(tmp_path, text, expected_names):
    (tmp_path / "classes.txt").write_text(text)
    assert read_class_list(tmp_path / "classes.txt") == expected_names
