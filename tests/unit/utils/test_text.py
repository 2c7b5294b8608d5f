from tellapart.utils.text import escape_control_chars, format_count, format_list


def test_format_list_counts_the_names_that_it_omits():
    assert format_list(["a", "b"]) == "'a', 'b'"
    assert format_list(["a", "b", "c", "d"], max_count=1) == "'a' and 3 more"


def test_format_count_pluralizes():
    assert format_count(1, "class") == "1 class"
    assert format_count(0, "class") == "0 classes"
    assert format_count(1200, "photo") == "1,200 photos"


def test_control_characters_are_escaped():
    assert escape_control_chars("é\x1b[2J\n") == r"é\x1b[2J\n"
