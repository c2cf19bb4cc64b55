"""The files in run folders. Importing this loads no heavy library."""

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
TIMINGS = "timings.jsonl"
PROVENANCE = "provenance.json"
SAMPLES = "samples.jsonl"
STAGES = "stages.json"
