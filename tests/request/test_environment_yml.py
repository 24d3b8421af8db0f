import pytest

from cudalock.core.findings import BadInput
from cudalock.request.model import Options
from cudalock.request.reading import read_request


@pytest.fixture
def read(tmp_path):
    def run(text, **flags):
        (tmp_path / "env.yml").write_text(text)
        return read_request([tmp_path / "env.yml"], Options(**flags))

    return run


def test_a_dump_with_several_pip_sections(read, tmp_path):
    (tmp_path / "more.txt").write_text("rich>=13\n")
    request = read(
        "name: old\nchannels:\n- pytorch\n- nodefaults\ndependencies:\n"
        "  - _libgcc_mutex=0.1=main\n  - python=3.10\n  - PyYAML\n"
        "  - pip:\n    - --extra-index-url https://example.org/simple\n    - einops==0.3 # why\n"
        "  - pip:\n    - -r more.txt\nprefix: /home/someone/envs/old\n"
    )
    assert request.lines == [
        "conda:_libgcc_mutex=0.1=main",
        "conda:python",
        "conda:pyyaml",
        "einops==0.3",
        "rich>=13",
    ]
    assert (request.options.channels, str(request.options.python)) == (("pytorch",), "==3.10.*")
    assert request.options.extra_index_urls == ("https://example.org/simple",)


@pytest.mark.parametrize(
    ("written", "spec", "channel"),
    [
        ("a=1.0", "a 1.0.*", None),
        ("a==1.0", "a ==1.0", None),
        ("a >= 1.0, <2", "a >=1.0,<2", None),
        ("a~=2.1.0 *cuda12*", "a ~=2.1.0 *cuda12*", None),
        ("a>=0.4=cuda12*", "a >=0.4 cuda12*", None),
        ("a[version='>=1',build=cuda*]", "a >=1 cuda*", None),
        ("nvidia/label/cuda-12.1.0::a", "a", "nvidia/label/cuda-12.1.0"),
        ("bio/linux-64::a=1", "a 1.*", "bio"),
        (
            "https://example.org/c/noarch/a-b-1.0-py_0.conda",
            "a-b ==1.0 py_0",
            "https://example.org/c",
        ),
        ("cudatoolkit==10.0", "cudatoolkit 10.0.*", None),
        ("torch", "pytorch", None),
    ],
)
def test_every_spelling_of_a_spec(read, written, spec, channel):
    (found,) = read(f"dependencies:\n- {written}\n").conda
    assert (found.match_spec, found.channel) == (spec, channel)


@pytest.mark.parametrize(
    ("line", "on_x86", "on_arm"),
    [
        ("a  # [linux]", True, True),
        ("a  # [osx]", False, False),
        ("a  # [unix and not aarch64]", True, False),
        ("a  # see [1]", True, True),
        ("sel(win): a", False, False),
    ],
)
def test_selectors(read, line, on_x86, on_arm):
    platforms = read(f"dependencies:\n- {line}\n").conda[0].platforms
    found = [platforms is None or name in platforms for name in ("linux-64", "linux-aarch64")]
    assert found == [on_x86, on_arm]


def test_a_conda_list_export(read):
    request = read("# $ conda create --name <env>\nnumpy=1.26.4=py311_0\nrich=13.0=pypi_0\n")
    assert request.lines == ["conda:numpy=1.26.4=py311_0", "rich==13.0"]


def test_from_conda_translates_names(read):
    request = read("torch>=2.4\nopencv-python\njax[cuda12]\npip:rich\n", ecosystem="conda")
    assert request.lines == ["conda:jax", "conda:opencv", "conda:pytorch>=2.4", "rich"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("dependencies:\n- a\n b: [", r"env.yml:3: .*not valid YAML"),
        ("dependencies:\n- a\n- b[x]", r"env.yml:3: cannot understand"),
        ("dependencies:\n- pip\n  - rich", r"env.yml:2: the next line is indented"),
        ("dependencies: numpy", "has to be a list"),
        ("dependencies:\n- a\npip:\n- rich", "has to be an item of"),
        ("dependencies:\n- npm: [x]", "not a package"),
        ("a: &a [x, x]\nb: &b [*a, *a]\ndependencies: *b", "plain text is expected"),
        ("dependencies: " + "[" * 5000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_bad_input_names_its_line(read, text, words):
    with pytest.raises(BadInput, match=words):
        read(text)
