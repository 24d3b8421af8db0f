import pytest

from cudalock.cuda import building, conda, families, gpus, libraries, toolkits, vendors
from cudalock.cuda.tables import parse_table, read_data
from cudalock.imports.table import ImportsTable

# A table, its shape, a piece of it, a slip in that piece, and what the error has to name.
SLIPS = [
    ("building", building.BuildingTable, "job-memory = 9", "job-memroy = 9", "job-memroy"),
    ("conda", conda.CondaTable, "makes-ptx = true", 'makes-ptx = "yes"', "makes-ptx"),
    ("conda-names", conda.CondaNamesTable, "\n[pypi]", "\n[pipy]", "pipy"),
    ("families", families.FamiliesTable, 'role = "framework"\n', "", "role"),
    ("families", families.FamiliesTable, 'same-cuda = "<0.16"', 'same-cuda = "0.16"', "same-cuda"),
    ("gpus", gpus.GpusTable, 'from = "7.5"', 'from = "75"', "from"),
    ("imports", ImportsTable, "\ntimeless = ", "\ntimeles = ", "`timeles`"),
    ("libraries", libraries.LibrariesTable, 'releases = "same"', 'releases = "sane"', "sane"),
    ("toolkits", toolkits.ToolkitsTable, "adds = [", "add = [", "`add`"),
    ("vendors", vendors.VendorsTable, "cpu-on-index = ", "cpu_on_index = ", "cpu_on_index"),
]


@pytest.mark.parametrize(("name", "shape", "right", "wrong", "named"), SLIPS)
def test_a_table_loads_and_a_slip_in_it_is_named(name, shape, right, wrong, named):
    text = read_data(f"{name}.toml")
    assert isinstance(parse_table(text, shape, name), shape)
    with pytest.raises(ValueError, match=f"^{name}: .*{named}"):
        parse_table(text.replace(right, wrong), shape, name)
