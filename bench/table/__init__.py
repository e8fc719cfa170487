"""Every feature through every interface, beside its peer or its floor: `python -m bench.table`."""
