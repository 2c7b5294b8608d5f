PYTHON ?= python3
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: browser check demo test test-full

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[coreml,detect,mlflow,serve,tensorboard,tflite,dev]"
	@# Its own requirements include a second OpenCV, which would overwrite ours.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps mediapipe absl-py certifi
	touch $@

demo: .venv/installed
	$(BIN)/tellapart demo

# Chromium for the tests of the pages, npm for the web app's runtime, and the libraries that MediaPipe links to.
browser:
	@command -v chromium >/dev/null && { ! command -v dpkg >/dev/null || dpkg -s libegl1 libgles2 >/dev/null 2>&1; } || \
	{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq --no-install-recommends chromium libegl1 libgles2; }
	@command -v npm >/dev/null || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq --no-install-recommends npm; }

check: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: check browser
	$(PYTEST) -m "not slow"

test-full: check browser
	$(PYTEST)
