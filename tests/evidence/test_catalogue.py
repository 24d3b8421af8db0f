import json
import subprocess
import sys

import pytest

from cudalock.cuda.evidence import Evidence
from cudalock.cuda.families import families_table
from cudalock.cuda.tables import read_data
from cudalock.evidence.catalogue import catalogued, filename_of
from support.gpu_wheels import NEW, OLD, torch_wheel
from tools import catalogue as catalogue_tool


def shipped(name):
    return read_data(f"catalogue/{filename_of(name)}")


def update(machine, *arguments, **env):
    command = [sys.executable, catalogue_tool.__file__, "catalogue", *arguments]
    subprocess.run(command, cwd=machine.folder, env={**machine.env, **env}, check=True)
    return (machine.folder / "catalogue" / filename_of(arguments[0])).read_text().splitlines()


def test_the_shipped_catalogue_is_small_whole_and_free_of_addresses():
    texts = {name: shipped(name) for name in families_table().catalogued}
    assert sum(map(len, texts.values())) < 5_000_000
    for name, text in texts.items():
        assert text
        assert "://" not in text
        for row in map(json.loads, text.splitlines()):
            facts = {key: value for key, value in row.items() if key not in ("sha256", "file")}
            assert Evidence.from_dict("x", "1", catalogued(name, row["sha256"])).to_dict() == facts


def test_an_update_reads_only_new_files(machine, server):
    torch_wheel(server.folder, "2.10.0", "12.8", OLD)
    first = update(machine, "torch", PIP_INDEX_URL=server.url)
    torch_wheel(server.folder, "2.9.0", "13.0", NEW)
    server.failures["2.10.0"] = 404
    second = update(machine, "torch", PIP_INDEX_URL=server.url, CUDALOCK_CACHE_DIR="empty")
    assert second[1:] == first
    assert json.loads(second[0])["sass"] == NEW.split()


@pytest.mark.network
@pytest.mark.parametrize("name", ["nvidia-cudnn-cu13", "cupy-cuda13x", "torchaudio"])
def test_the_catalogue_is_what_the_reader_says(machine, name):
    listed = {json.loads(line)["sha256"]: line for line in shipped(name).splitlines()}
    fresh = {json.loads(line)["sha256"]: line for line in update(machine, name)}
    both = listed.keys() & fresh.keys()
    assert both
    assert [listed[key] for key in both] == [fresh[key] for key in both]
