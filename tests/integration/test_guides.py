"""The commands of docs/guides run as they are printed, with shorter trainings."""

import re
import shlex

import pytest

from support.cli import run_cli
from support.datasets import CLASS_NAMES, write_leaves
from support.paths import REPOSITORY_ROOT

GUIDES = ("first-model", "improving", "phone", "published-methods")
SHORT_TRAINING = ["--set", "size=64", "--set", "epochs=2"]


@pytest.mark.slow
def test_guide_commands_run_in_order(tmp_path):
    assert {path.stem for path in REPOSITORY_ROOT.glob("docs/guides/*.md")} == set(GUIDES)
    write_leaves(tmp_path / "photos", dict.fromkeys(CLASS_NAMES, 10))
    write_leaves(tmp_path / "new-photos", {"unsorted": 3}, seed=1)
    for guide in GUIDES:
        text = (REPOSITORY_ROOT / "docs" / "guides" / f"{guide}.md").read_text(encoding="utf-8")
        for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).splitlines():
            _, command, *arguments = shlex.split(line)
            if command in ("train", "audit"):
                arguments += SHORT_TRAINING
            result = run_cli(command, *arguments, cwd=tmp_path)
            assert result.returncode == 0, f"{line}\n{result.stderr}"
    outputs = ("results.csv", "site/index.html", "Model.mlpackage", "runs/staged/model.onnx")
    assert [name for name in outputs if not (tmp_path / name).exists()] == []
