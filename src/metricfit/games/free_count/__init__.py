"""The AP-Perf game of Fathony and Kolter, in which the adversary also picks the number of positives."""
