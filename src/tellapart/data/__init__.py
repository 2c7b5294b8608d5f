"""Reading, deduplicating, splitting and caching datasets."""
