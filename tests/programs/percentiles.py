"""Prints the count, p50, p99 and maximum of an interval log, as Python's HdrHistogram reads it."""

import sys

from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader

whole = HdrHistogram(1, 10**14, 3)
reader = HistogramLogReader(sys.argv[1], whole)
while reader.add_next_interval_histogram():
    pass
print(whole.get_total_count(), *(whole.get_value_at_percentile(at) / 1e6 for at in (50, 99, 100)))
