"""What tests and benchmarks share: fake servers, drivers and sample data."""
