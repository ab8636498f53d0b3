"""Writes ONNX's own test of each op in a folder, as a model that doesn't declare its outputs.

`expected.json` gets the types and the shapes that ONNX's reference gives those.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

warnings.simplefilter("ignore")
folder, expected = Path(sys.argv[1]), {}
folder.mkdir()
for case in collect_testcases(None):
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    is_array = [isinstance(it, np.ndarray | np.generic) for it in [*inputs, *outputs]]
    if "expanded" in case.name or not all(is_array):
        continue
    # In a real model, small inputs such as shapes and axes are constants.
    for place, (declared, value) in enumerate(zip(graph.input, inputs, strict=False)):
        is_data = place == 0 and graph.node[0].op_type not in ("Range", "ConstantOfShape")
        if value.size <= 16 and value.dtype.kind in "ifb" and not is_data:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), declared.name))
    expected[case.name] = {
        declared.name: [value.dtype.name, value.shape]
        for declared, value in zip(graph.output, outputs, strict=False)
    }
    for declared in graph.output:
        declared.ClearField("type")
    onnx.save(case.model, folder / f"{case.name}.onnx")
(folder / "expected.json").write_text(json.dumps(expected))
