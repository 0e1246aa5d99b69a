"""The benchmarks that benches/run starts: one module each, on the parts in `rig`."""
