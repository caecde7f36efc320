"""Every kernel function of ggml and candle loads. A template counts once."""

import os
import re
import subprocess

import pytest
from isolation import REPOSITORY
from metal_downloads import candle, candle_folder, ggml, ggml_folder

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

GGML_CONSTANTS = {"nsg": 4, "nxpsg": 8, "ns10": 64, "ns20": 64, "ncpsg": 64, "nqptg": 8, "nwg": 32}
"""By the ends of their names, as ggml may set them. With 1, a `switch` would take no case."""


def expanded(path, folder):
    """clang's own view of the source, so that the count does not rest on bedplate's."""
    for header in re.findall(r"<(metal_\w+)>", path.read_text() + "<metal_stdlib>"):
        (folder / header).touch()
    macros = REPOSITORY / "crates/metal-clang/src/library/macros.h"
    folders = [f"-I{each}" for each in (folder, ggml_folder(), ggml_folder() / "ggml-metal")]
    options = ["-E", "-P", "-w", "-xc++", "--target=spir64", "-include", macros, *folders]
    return subprocess.check_output([os.environ["BEDPLATE_CLANG"], *options, path], text=True)


def templates_by_host_name(text):
    found = {}
    for parts, rest in re.findall(r"host_name\(((?:\s*\"[^\"]*\")+)\s*\)([^;{]*)", text):
        while (shorter := re.sub(r"<[^<>()]*>|\([^()]*\)|\[\[\w+\]\]", " ", rest)) != rest:
            rest = shorter
        found[re.sub(r'[\s"]', "", parts)] = re.findall(r"\w+", rest)[-1]
    return found


def sources(load):
    paths = candle_folder().glob("*.metal") if load is candle else ggml_folder().rglob("*.metal")
    # Those are parts of other files.
    return sorted(path for path in paths if not path.stem.endswith("_common"))


@pytest.mark.parametrize(
    ("load", "count", "refused"),
    [(ggml, 138, ["kernel_tri_f32_0"]), (candle, 357, [])],
    ids=["ggml", "candle"],
)
def test_one_instantiation_of_each_function_loads(load, count, refused, tmp_path):
    functions, errors = set(), []
    for path in sources(load):
        library, text = load(path.stem, "checked"), expanded(path, tmp_path)
        templates, names = templates_by_host_name(text), []
        assert templates.keys() <= set(library.kernel_names)
        for name in library.kernel_names:
            # ggml instantiates one template in several files. candle's files are unrelated.
            function = (templates.get(name, name), load is candle and path)
            if function not in functions:
                functions.add(function)
                names.append(name)
        declared = re.findall(r"\b(FC_\w+_(\w+))\s*\[\[function_constant", text)
        constants = {name: GGML_CONSTANTS[end] for name, end in declared if end in GGML_CONSTANTS}
        try:
            library.compile_all(constants, names)
        except ValueError as error:
            errors.append(f"{path.name}: {error}")
    report = "\n".join(errors)
    assert re.findall(r"kernel `(\w+)` failed", report) == refused, report
    assert len(errors) == len(refused), report
    assert len(functions) == count


@pytest.mark.parametrize("load", [ggml, candle], ids=["ggml", "candle"])
def test_every_instantiation_type_checks(load):
    assert len(sources(load)) > 15
    for path in sources(load):
        load(path.stem, "checked").check()
