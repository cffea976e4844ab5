"""NumPy reads a `.npy` header with `ast`, which fails in two threads at once before Python 3.11.8."""

import threading

one_at_a_time = threading.Lock()
