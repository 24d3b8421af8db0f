import pytest

from cudalock.cuda.evidence import Evidence, Gap, Unknown


@pytest.mark.parametrize("reason", [reason for reason in Unknown if reason.value])
def test_each_gap_is_read_back_as_it_was_written(reason):
    build = Evidence(name="ext", version="1", gap=Gap(reason, "torch/lib/a.so"))
    assert Evidence.from_dict("ext", "1", build.to_dict()) == build


def test_a_gap_in_another_releases_words_keeps_them():
    facts = {"kind": "gpu", "gap": "it has a new kind of kernel"}
    build = Evidence.from_dict("ext", "1", facts)
    assert build.gap.reason is Unknown.OTHER
    assert build.to_dict() == facts
