import inspect
import subprocess
import sys

import pytest

import tellapart
from tellapart import TellapartError

PATH_PARAMETERS = """
    path out config from_run weights detector boxes source dest report output explain sort_into
    web_runtime image_root project
""".split()
STRING_PARAMETERS = """
    log preset device subject pick format precision file_column label_column group_column
""".split()
BOOLEAN_PARAMETERS = "resume progress overwrite all_outputs open_browser".split()
# These are checked where they are used, and tested there.
OTHER_PARAMETERS = """
    self photos top settings confidence min_share margin order every task on_event cancel port
""".split()
INVALID_VALUES = (
    dict.fromkeys(PATH_PARAMETERS, (0, 3, ["a"], b"a"))
    | dict.fromkeys(STRING_PARAMETERS, (0, 3, ["a"], b"a"))
    | dict.fromkeys(BOOLEAN_PARAMETERS, ("false", 1, None))
    | dict.fromkeys(("data", "unlabelled"), (0, 3, b"a"))
    | {"min_recall": (3, ["a"]), "unknown_rate": ("0.1", True), "runs": (3, "a")}
    | dict.fromkeys(OTHER_PARAMETERS, ())
)


@pytest.mark.parametrize(
    "name",
    """
    Model load train demo inspect audit crop predict stream evaluate compare calibrate export ui
    """.split(),
)
def test_wrong_argument_type_names_parameter_and_type(name):
    owner = tellapart if name in tellapart.__all__ else tellapart.Model("missing")
    function = getattr(owner, name)
    parameters = inspect.signature(function).parameters
    required = {
        parameter.name: "missing"
        for parameter in parameters.values()
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
    }
    if "data" in parameters:  # The column options apply only together with it.
        required["data"] = "missing"
    for parameter in parameters:
        values = list(INVALID_VALUES[parameter])
        if parameters[parameter].default is inspect.Parameter.empty and parameter in (
            *PATH_PARAMETERS,
            "data",
        ):
            values.append(None)
        for value in values:
            message = f"'{parameter}' must be a .*, got {type(value).__name__}"
            with pytest.raises(TellapartError, match=message):
                function(**required | {parameter: value})


@pytest.mark.parametrize(("name", "value"), [("on_event", "print"), ("cancel", True)])
def test_wrong_event_argument_is_refused_before_data_is_read(name, value):
    with pytest.raises(TellapartError, match=f"'{name}' must be"):
        tellapart.train("missing", **{name: value})


@pytest.mark.parametrize("name", ["confidence", "min_share", "margin"])
def test_crop_refuses_non_numeric_setting(name):
    with pytest.raises(TellapartError, match=name):
        tellapart.crop("missing", "crops", "bird", **{name: "high"})


@pytest.mark.parametrize("path", ["a\0b", "~no-such-user/run"])
def test_invalid_path_is_refused(path):
    with pytest.raises(TellapartError):
        tellapart.load(path)


def test_public_names_are_imported_lazily():
    script = "import sys, tellapart.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).split()
    assert not {"numpy", "PIL", "typer", "rich", "onnxruntime"} & set(modules)
    names = set(tellapart.__all__) - {"Event"}  # A union has no name.
    assert all(getattr(tellapart, name).__name__ == name for name in names)
    assert set(tellapart.__all__) <= set(dir(tellapart))
    assert not hasattr(tellapart, "missing")
