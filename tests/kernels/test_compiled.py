"""Compiling for other processors, and numba's cache. Each case needs a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from llme_dask import kernels
from llme_dask.kernels.compiled import CPU_FEATURES

PRODUCTS = """
import numpy as np
from llme_dask.kernels import byte_products as b
left = np.random.default_rng(0).integers(-20, 20, (40, 28), np.int8)
out = np.empty((40, 64), np.float32)
b.products(left, b.shifts_of(left), np.arange(40), b.pack(left), out)
assert (out[:, :40] == left.astype(int) @ left.T.astype(int)).all()
print("vnni" if b.HAS_VNNI else "avx2" if b.products is b.tiled_products else "blas")
"""


def python(script, folder, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("path", "needs", "environment"),
    [
        ("vnni", "+avx512vnni", {}),
        ("avx2", "+avx2", {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}),
        ("blas", "", {"NUMBA_ENABLE_AVX": "0"}),
    ],
)
def test_each_instruction_set_multiplies_exactly(tmp_path, path, needs, environment):
    if needs not in CPU_FEATURES:
        pytest.skip(f"this processor lacks {needs}")
    assert python(PRODUCTS, tmp_path, **environment) == path


@pytest.fixture
def package(tmp_path):
    """The compiling module, beside a kernel that calls one from another file."""
    folder = tmp_path / "copy"
    folder.mkdir()
    shutil.copy(Path(kernels.__file__).with_name("compiled.py"), folder)
    (folder / "callee.py").write_text("from compiled import kernel\n@kernel\ndef inner():\n    return 1\n")
    (folder / "caller.py").write_text("from callee import *\n@kernel\ndef outer():\n    return inner()\n")
    return folder


def test_editing_a_kernel_recompiles_its_callers(package):
    script = "from caller import outer; print(outer(), sum(outer.stats.cache_hits.values()))"
    assert [python(script, package) for _ in range(2)] == ["1 0", "1 1"]
    (package / "callee.py").write_text((package / "callee.py").read_text().replace("1", "22"))
    assert python(script, package) == "22 0"


def test_kernels_run_with_no_folder_for_their_cache(package):
    (package / "__pycache__").touch()  # a file in a folder's place stops even root
    nowhere = {name: str(package / "__pycache__") for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")}
    assert python("from caller import outer; print(outer())", package, **nowhere) == "1"
