import subprocess
import sys
import zipfile

from support.paths import REPOSITORY_ROOT

ROOT = REPOSITORY_ROOT


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    sources = {
        path.relative_to(ROOT / "src").as_posix()
        for path in (ROOT / "src").rglob("*.*")
        if "__pycache__" not in path.parts
    }
    assert "tellapart/reporting/templates/report.html.jinja" in sources
    assert sources <= set(zipfile.ZipFile(wheel).namelist())
