"""The static, installable web app that runs a model in the browser."""
