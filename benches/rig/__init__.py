"""What the benchmarks share: stand-ins, load, readings and tables."""
