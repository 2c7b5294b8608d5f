# Enough to run every step of a training in a second or two.
SMOKE_CONFIG = {"preset": "fast", "size": 64, "epochs": 2, "folds": 0, "progress": False}
SMOKE_OPTIONS = ["--preset", "fast", "--set", "size=64", "--epochs", "2", "--folds", "0"]
