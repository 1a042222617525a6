"""`vmmr data import-fusion` when the preset file already exists."""

import pytest

FUSION_MAKERS_TEXT = """\
      Fusion  Compcars  VMMR-db  Frontal-103
Kia   0       00,02     11       0019,0020
BMW   1       01        22,23    0072
"""


@pytest.fixture
def preset_file(cli, new_project):
    (new_project / "FusionMakers.txt").write_text(FUSION_MAKERS_TEXT)
    cli("data", "import-fusion", "FusionMakers.txt")
    return new_project / "taxonomy/presets.fusion-makers.toml"


def test_import_leaves_equal_preset_untouched(cli, preset_file):
    reformatted_text = "# A user's comment.\nclasses = ['Kia', 'BMW']\nlevel = 'make'\n"
    preset_file.write_text(reformatted_text)
    cli("data", "import-fusion", "FusionMakers.txt")
    assert preset_file.read_text() == reformatted_text


@pytest.mark.parametrize("edited_text", ["classes = ['Kia', 'Ford']\nlevel = 'make'\n", "not TOML"])
def test_import_does_not_overwrite_edited_preset(cli, preset_file, edited_text):
    preset_file.write_text(edited_text)
    error = cli("data", "import-fusion", "FusionMakers.txt", fails=True)
    assert f"{preset_file} already exists" in error
    assert preset_file.read_text() == edited_text
