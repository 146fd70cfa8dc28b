import subprocess
import sys

PROGRAM = """
import gc, os, sys, xarray as xr
from hrqlbayes.errors import StorageError
from hrqlbayes.results.netcdf import write_tree

def full(descriptor):
    raise OSError(28, "No space left on device")

def attempt(path):
    try:
        write_tree(path, "fit", {}, {"a": xr.Dataset({"x": ("i", [1.0])})})
    except StorageError as error:
        kept = error  # A cycle through the traceback, which only the collector frees.
        print("refused")

os.fsync = full
for name in ("absent/fit.nc", "fit.nc"):
    attempt(os.path.join(sys.argv[1], name))
    gc.collect()
"""


def test_a_refused_save_leaves_python_alive_and_no_file(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["refused"] * 2, "")
    assert not list(tmp_path.iterdir())
