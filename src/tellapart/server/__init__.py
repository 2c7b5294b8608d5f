"""The HTTP servers: `serve` for one model, `ui` for a project, and the parts that they share."""
