from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
RUN_FIXTURES = REPOSITORY_ROOT / "tests" / "fixtures" / "runs"
SHARED_DATA = REPOSITORY_ROOT.parent / "shared" / "data"
