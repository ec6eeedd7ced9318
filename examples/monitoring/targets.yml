# The address of each machine, without a port. Prometheus notices changes to this file.
- targets: [10.0.0.1, 10.0.0.2, 10.0.0.3, 10.0.0.4]
