"""What running jobs tell their operators, as Prometheus metrics."""
