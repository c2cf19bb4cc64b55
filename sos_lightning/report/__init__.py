"""Tables, charts and searches from run folders, as one HTML page."""

from sos_lightning.report.arms import compare_arms
from sos_lightning.report.keeping import keep_records
from sos_lightning.report.writing import write_report

__all__ = ["compare_arms", "keep_records", "write_report"]
