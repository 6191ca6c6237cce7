"""Files, the cache, serialization, parallelism and text. Private to ovlib."""
