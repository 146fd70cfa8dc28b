"""The disk cache, in real processes."""

import json
import os
import subprocess
import sys

import pytest

from hrqlbayes.native import cache
from tests.structures import beta, valuations

PROGRAM = """
import json, sys, numpy as np
from hrqlbayes.families.choice import choice_log_density
from hrqlbayes.native import cache
{before}
value = choice_log_density(np.zeros(1))[0]
print(json.dumps([value, all(callback.cache_hits for callback in cache._compiled.values())]))
"""


def start(environment, program):
    return subprocess.Popen(
        [sys.executable, "-c", program], env=os.environ | environment, stdout=subprocess.PIPE
    )


def finish(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)


def came_from_cache(folder, before=""):
    value, hit = finish(start({"HRQLBAYES_CACHE": str(folder)}, PROGRAM.format(before=before)))
    assert value == pytest.approx(-0.6931471805599453)
    return hit


def test_the_cache_survives_a_race_damage_and_an_upgrade(tmp_path):
    racers = [start({"HRQLBAYES_CACHE": str(tmp_path)}, PROGRAM.format(before="")) for _ in range(2)]
    assert len({finish(racer)[0] for racer in racers}) == 1
    came_from_cache(tmp_path)
    assert came_from_cache(tmp_path)

    (entry,) = tmp_path.rglob("*.nbc")
    content = bytearray(entry.read_bytes())
    content[len(content) // 3] ^= 0xFF
    entry.write_bytes(content)
    assert not came_from_cache(tmp_path)
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    assert not came_from_cache(tmp_path)
    assert came_from_cache(tmp_path)

    assert not came_from_cache(tmp_path, before="cache.version = lambda name: '99'")


READ_ONLY = """
def refuse_writes(event, arguments):  # Permissions would not hold root back.
    if event in ("os.mkdir", "os.remove") or (event == "open" and arguments[2] & 3):
        raise PermissionError(30, "Read-only file system")
sys.dont_write_bytecode = True
sys.addaudithook(refuse_writes)
"""


def test_a_filled_read_only_cache_is_used_and_nothing_stale_is(tmp_path):
    assert not came_from_cache(tmp_path)
    assert came_from_cache(tmp_path, before=READ_ONLY)
    assert not came_from_cache(tmp_path, before=READ_ONLY + "cache.version = lambda name: '99'")


def test_a_key_follows_what_a_module_imports_and_nothing_else(monkeypatch):
    def key(module, edited=None):
        def source(name):
            return read(name) + "# edited" if name == edited else read(name)

        monkeypatch.setattr(cache, "_source", source)
        return cache.code_key.__wrapped__(module)

    read, normal = cache._source, "hrqlbayes.families.normal"
    assert key(normal, "hrqlbayes.families.beta") == key(normal)
    for used in (normal, "hrqlbayes.native.arithmetic", "hrqlbayes.native.cache"):
        assert key(normal, used) != key(normal)


def test_a_fit_needs_no_writable_home(tmp_path):
    home = tmp_path / "home"
    home.write_text("A file, so that not even root can make a folder under it.")
    program = (
        "import hrqlbayes as hb; "
        "print(hb.linear_regression(hb.load_example()).sample(seed=1).summary().loc['sigma', 'estimate'])"
    )
    environment = {"HOME": str(home), "XDG_CACHE_HOME": "", "HRQLBAYES_CACHE": "", "PYTENSOR_FLAGS": ""}
    assert finish(start(environment, program)) == pytest.approx(0.112, abs=0.002)


def test_other_data_covariates_and_prior_values_need_no_compilation():
    beta(valuations()).sample(seed=1)
    compiled = set(cache._compiled)
    prior = {"MO2": {"dist": "Normal", "mu": -0.1, "sigma": 0.3}}
    beta(valuations(phi=30), covariates="age * sex", priors=prior).sample(seed=1)
    assert set(cache._compiled) == compiled


def test_a_fit_from_a_warm_cache_imports_no_heavy_library():
    beta(valuations()).sample(seed=1)
    program = (
        "import json, sys, hrqlbayes as hb; hb.beta_regression(hb.load_example()).sample(seed=1).summary(); "
        "print(json.dumps(sorted({'pymc', 'arviz', 'matplotlib'} & set(sys.modules))))"
    )
    assert finish(start({}, program)) == []
