"""Each runtime's seconds for the built-in judge's matrix products. It needs `pip install onnx openvino`."""

import time
from functools import partial

import numpy as np
import onnx
import onnxruntime
import openvino
import openvino.opset13 as ops
import torch

INPUTS, OUTPUTS, GROUP = 2048, 11008, 128
LAYERS = 8  # Together they outgrow the processor's cache, as the model does.
IN_THE_MODEL = 2.81e9 / (INPUTS * OUTPUTS)
FLOATS = [torch.randn(OUTPUTS, INPUTS) * 0.02 for _ in range(LAYERS)]
INTEGERS = [(each * 1000).clamp(-127, 127).to(torch.int8) for each in FLOATS]
DRAW = np.random.default_rng(0)


def report(name, run, layers=LAYERS):
    """`run` takes float32 rows through that many layers."""
    seconds = []
    for tokens, times in ((1, 5), (40, 1), (200, 1)):
        rows = torch.randn(tokens, INPUTS)
        run(rows)
        started = time.perf_counter()
        for _ in range(times):
            run(rows)
        seconds.append((time.perf_counter() - started) / times / layers * IN_THE_MODEL)
    print(f"{name:32}", *(f"{each:8.2f}" for each in seconds), flush=True)


def each_layer(name, product, weights):
    report(name, lambda rows: [product(rows, each) for each in weights], len(weights))


def in_torch():
    quantized = [torch.quantize_per_tensor(each, 0.001, 0, torch.qint8) for each in FLOATS]
    packed = [torch.ops.quantized.linear_prepack(each, None) for each in quantized]
    each_layer("torch, FBGEMM", partial(torch.ops.quantized.linear_dynamic, reduce_range=True), packed)

    ones, zeros = torch.ones(OUTPUTS), torch.zeros(OUTPUTS, dtype=torch.long)

    def by_onednn(rows, weight):
        given = (rows * 10 + 64).to(torch.uint8), 1.0, 64, weight, ones, zeros, None
        return torch.ops.onednn.qlinear_pointwise(*given, 1.0, 0, torch.float32, "none", [], "")

    each_layer("torch, oneDNN", by_onednn, [torch.ops.onednn.qlinear_prepack(each, [40, INPUTS]) for each in INTEGERS])
    each_layer(
        "torch, 8-bit weights",
        lambda rows, weight: torch._weight_int8pack_mm(rows.bfloat16(), weight, ones.bfloat16()),
        INTEGERS[:2],
    )
    nibbles = [torch._convert_weight_to_int4pack_for_cpu(each.int() % 16, 1) for each in INTEGERS[:2]]
    scales = torch.ones(INPUTS // 32, OUTPUTS, 2)
    each_layer("torch, 4-bit weights", lambda rows, w: torch._weight_int4pack_mm_for_cpu(rows, w, 32, scales), nibbles)
    each_layer("torch, float32", torch.nn.functional.linear, FLOATS)


def in_onnx_runtime(bits):
    make, constants, nodes = onnx.helper, [], []
    shape = {"K": INPUTS, "N": OUTPUTS, "bits": bits, "block_size": GROUP, "accuracy_level": 4}
    for n in range(LAYERS):
        weight = DRAW.integers(0, 255, (OUTPUTS, INPUTS // GROUP, GROUP * bits // 8), np.uint8)
        scales = DRAW.random(OUTPUTS * INPUTS // GROUP, np.float32)
        constants += [onnx.numpy_helper.from_array(weight, f"w{n}"), onnx.numpy_helper.from_array(scales, f"s{n}")]
        nodes.append(make.make_node("MatMulNBits", ["x", f"w{n}", f"s{n}"], [f"y{n}"], domain="com.microsoft", **shape))
    ends = [make.make_tensor_value_info(name, 1, None) for name in ("x", *(f"y{n}" for n in range(LAYERS)))]
    graph = make.make_graph(nodes, "layers", ends[:1], ends[1:], constants)
    versions = [make.make_opsetid("", 21), make.make_opsetid("com.microsoft", 1)]
    model = make.make_model(graph, opset_imports=versions, ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    report(f"ONNX Runtime, {bits} bits", lambda rows: session.run(None, {"x": rows.numpy()}))


def in_openvino(bits):
    rows, products = ops.parameter([-1, INPUTS], np.float32), []
    shape = [OUTPUTS, INPUTS] if bits == 8 else [OUTPUTS, INPUTS // GROUP, GROUP]
    for _ in range(LAYERS):
        stored = openvino.Tensor(openvino.Type.u8 if bits == 8 else openvino.Type.u4, shape)
        stored.data[...] = DRAW.integers(0, 255, stored.data.shape, np.uint8)
        zero = ops.convert(ops.constant(np.full([*shape[:-1], 1], 8, np.uint8)), "f32")
        centred = ops.subtract(ops.convert(ops.constant(stored), "f32"), zero)
        weight = ops.multiply(centred, ops.constant(DRAW.random([*shape[:-1], 1], np.float32)))
        weight = weight if bits == 8 else ops.reshape(weight, [OUTPUTS, INPUTS], False)
        products.append(ops.matmul(rows, weight, False, True))
    options = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": GROUP}
    request = openvino.Core().compile_model(openvino.Model(products, [rows]), "CPU", options).create_infer_request()
    report(f"OpenVINO, {bits} bits", lambda given: request.infer([given.numpy()], share_outputs=True))


if __name__ == "__main__":
    in_torch()
    for measure in (in_onnx_runtime, in_openvino):
        for bits in (4, 8):
            measure(bits)
