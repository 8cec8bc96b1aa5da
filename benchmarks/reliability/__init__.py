"""Whether a fit is right, judged without a reference answer. docs/benchmarks.md gives the method."""
