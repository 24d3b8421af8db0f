import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cudalock.binary.archive import DamagedFile
from cudalock.binary.conda_archive import CondaArchive
from cudalock.evidence.conda_reader import read_arch_list
from cudalock.index.files import Content, File
from support.conda import conda_package

BRANCHES = """
if [[ "$OSTYPE" == darwin* ]]; then
  export USE_CUDA=0
elif [[ ${cuda_compiler_version} != "None" ]]; then
  if [[ "${arm_variant_type:-}" == "tegra" ]]; then export TORCH_CUDA_ARCH_LIST="8.7"
  else
    case ${cuda_compiler_version} in
      12.[89]|13.0)
        export TORCH_CUDA_ARCH_LIST="7.5;8.0"  # "a comment; with quotes
        ;;
      *) export TORCH_CUDA_ARCH_LIST="5.0" ;;
    esac
  fi
fi
"""
APPENDING = """
export TORCH_CUDA_ARCH_LIST="5.0+PTX"
if [[ ${cuda_compiler_version} == 11.0* ]]; then
  export TORCH_CUDA_ARCH_LIST="$TORCH_CUDA_ARCH_LIST;8.0"
elif [[ ${cuda_compiler_version} == 10.* || ${cuda_compiler_version} == 9.2 ]]; then
  TORCH_CUDA_ARCH_LIST+=";7.5"
fi
"""


@pytest.mark.parametrize(
    ("script", "cuda", "sass", "ptx"),
    [
        (BRANCHES, "12.9", "75 80", ""),
        (BRANCHES, "12.6", "50", ""),
        (APPENDING, "11.0", "50 80", "50"),
        (APPENDING, "10.2", "50 75", "50"),
        ("export HERMETIC_CUDA_COMPUTE_CAPABILITIES=sm_60,sm_90,compute_90", "12.0", "60 90", "90"),
        ('CUDA_ARCH_LIST="70-real;120"', "12.9", "70 120", "120"),
        (APPENDING + 'if [ -n "$X" ]; then TORCH_CUDA_ARCH_LIST=9.0; fi', "11.0", "", ""),
        ('TORCH_CUDA_ARCH_LIST="8.0;$(helper)"', "12.0", "", ""),
    ],
    ids=range(8),
)
def test_the_list_is_known_only_where_the_script_decides_it(script, cuda, sass, ptx):
    found = read_arch_list(script, {"cuda_compiler_version": cuda, "arm_variant_type": ""})
    assert [" ".join(map(str, sorted(each))) for each in found] == [sass, ptx]


@settings(
    derandomize=True, max_examples=200, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(st.lists(st.sampled_from((BRANCHES + APPENDING).splitlines())))
def test_a_shuffled_script_yields_only_architectures_that_it_names(lines):
    sass, _ = read_arch_list("\n".join(lines), {"cuda_compiler_version": "11.0"})
    assert set(map(str, sass)) <= {"50", "75", "80", "87"}


@pytest.mark.parametrize("old", [True, False])
def test_a_damaged_package_is_read_whole_or_called_damaged(tmp_path, old):
    path = conda_package(tmp_path, "a-1-0", files={"lib/a": bytes(range(256)) * 40}, old=old)
    data = path.read_bytes()
    damaged = 0
    for position in range(0, len(data), 7):
        path.write_bytes(data[:position] + bytes([data[position] ^ 0x55]) + data[position + 1 :])
        content = Content(File(path.name, path.as_uri()), None)
        try:
            for _, chunks in CondaArchive(content, path.name).files("pkg"):
                b"".join(chunks)
        except DamagedFile:
            damaged += 1
        content.close()
    assert damaged


def test_a_bomb_is_refused_before_it_is_unpacked(tmp_path):
    path = conda_package(tmp_path, "a-1-0", files={"lib/a.so": bytes(80 << 20)})
    content = Content(File(path.name, path.as_uri()), None)
    with pytest.raises(DamagedFile, match="unpacks to far more"):
        next(CondaArchive(content, path.name).files("pkg"))
    content.close()
