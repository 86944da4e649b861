"""Running counts from which the metrics are computed. Each keeps a bounded amount, and adds across ranks."""
