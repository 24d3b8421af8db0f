import pytest

from cudalock.cuda.gpus import gpus_table, parse_gpu


@pytest.mark.parametrize(
    ("text", "capability"),
    [
        ("rtx4090", "8.9"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "8.9"),
        ("NVIDIA GeForce RTX 3080 Laptop GPU", "8.6"),
        ("GeForce RTX 2080 with Max-Q Design", "7.5"),
        ("NVIDIA A100-SXM4-80GB", "8.0"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "8.0"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("NVIDIA GH200 480GB", "9.0"),
        ("Tesla V100S-PCIE-32GB", "7.0"),
        ("GRID A100-4C", "8.0"),
        ("GRID A100DX-1-10CME", "8.0"),
        ("GRID T4-2B4", "7.5"),
        ("NVIDIA H100XM-80C", "9.0"),
        ("NVIDIA RTX6000-Ada-48Q", "8.9"),
        ("NVIDIA RTX Pro 6000 Blackwell DC-4-96", "12.0"),
        ("NVIDIA RTX 6000D-2-84", "12.0"),
        ("NVIDIA RTX 6000D", "12.0"),
        ("NVIDIA A800 40GB Active", "8.0"),
        ("NVIDIA A800 80GB PCIe LC", "8.0"),
        ("NVIDIA PG506-232", "8.0"),
        ("NVIDIA H20 NVL16", "9.0"),
        ("NVIDIA CMP 50HX", "7.5"),
        ("NVIDIA CMP 90HX", "8.6"),
        ("NVIDIA RTX A2000 Embedded GPU", "8.6"),
        ("NVIDIA RTX 2000E Ada Generation", "8.9"),
        ("NVIDIA GeForce RTX 5090 D v2", "12.0"),
        ("NVIDIA GeForce RTX 3050 OEM", "8.6"),
        ("NVIDIA GeForce RTX 3050 A Laptop GPU", "8.9"),
        ("3050", "8.6"),
        ("rtx-4090", "8.9"),
        ("Orin (nvgpu)", "8.7"),
        ("1080ti", "6.1"),
        ("2080super", "7.5"),
        ("a6000", "8.6"),
        ("A10", "8.6"),
        ("Quadro RTX 6000", "7.5"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("RTX PRO 6000", "12.0"),
        ("NVIDIA TITAN X (Pascal)", "6.1"),
        ("sm_86", "8.6"),
        ("sm_90a", "9.0"),
        ("SM120", "12.0"),
        ("8.6", "8.6"),
        ("13.0", "13.0"),
    ],
)
def test_names_as_people_and_drivers_write_them(text, capability):
    assert str(parse_gpu(text).capability) == capability


def test_every_listed_card_is_found_by_its_own_name():
    for capability, names in gpus_table().cards.items():
        assert {str(parse_gpu(name).capability) for name in names} == {capability}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("RTX 6000", r"ambiguous.*Quadro RTX 6000.*RTX 6000 Ada"),
        ("titan x", "ambiguous"),
        ("RTX 4095", r"not known.*RTX 4090"),
        ("GRID RTX6000-24Q", "ambiguous"),
        ("GT-730", "not known"),
        ("RTX 3060 A", "not known"),
        ("8.5", "not known"),
        ("nvidia", "not known"),
    ],
)
def test_unclear_names_get_candidates(text, words):
    with pytest.raises(ValueError, match=words):
        parse_gpu(text)
