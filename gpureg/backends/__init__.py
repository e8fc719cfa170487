"""The devices that gpureg computes on, behind one protocol. No other layer knows which is in use."""
