"""Check and time the `cuda` backend on this machine's card: `python -m bench.gpu`.

Runs from an uninstalled checkout with CuPy, NumPy, SciPy, Numba, scikit-image, PyTorch and pytest.
"""
