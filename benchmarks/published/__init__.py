"""Published benchmarks, written from their descriptions. Each gives a simulation and the value to beat."""
