import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # set before torch loads: its threads would not survive a fork
