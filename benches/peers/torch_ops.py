"""Times PyTorch's operators, and Humming's, for the benchmark, which embeds this script.

The two talk by pipes. It first writes a line: "ready", "ready with Humming", or why PyTorch can't
be used. Then, for each request:

    in   a line "OPERATOR CALLS COPIES TYPE:SHAPE..." (such as f16:8x4096), then each input's bytes
    out  a line with the seconds that one call takes, then the bytes of the last call's result
"""

import importlib
import importlib.util
import math
import os
import statistics
import sys
from collections.abc import Callable
from typing import Any, BinaryIO, TypeAlias

# PyTorch is optional, so its types can't be named.
Tensor: TypeAlias = Any
Operator: TypeAlias = Callable[..., Tensor]

EPSILON = 1e-5
WARM_UP = 3
RUNS = 9


def operators(torch: Any) -> dict[str, Operator]:
    """The operators that a request can name."""
    functional = torch.nn.functional
    backends = importlib.import_module("torch.nn.attention")

    def attention(backend: str, *, is_causal: bool) -> Operator:
        """For [token, head, channel]. A position is ignored, since it is that of the last key."""

        def attend(*inputs: Tensor) -> Tensor:
            q, k, v = (tensor.transpose(0, 1).unsqueeze(0) for tensor in inputs[:3])
            with backends.sdpa_kernel(getattr(backends.SDPBackend, backend)):
                result = functional.scaled_dot_product_attention(
                    q, k, v, is_causal=is_causal, enable_gqa=q.shape[1] != k.shape[1]
                )
            return result[0].transpose(0, 1)

        return attend

    return {
        "add": torch.add,
        "gelu": functional.gelu,
        "gelu-tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "rms-norm": lambda x, gain: functional.rms_norm(x, gain.shape, gain, EPSILON),
        "layer-norm": lambda x, gain, bias: functional.layer_norm(
            x, gain.shape, gain, bias, EPSILON
        ),
        "softmax": lambda x: torch.softmax(x, dim=-1),
        "prefill-flash": attention("FLASH_ATTENTION", is_causal=True),
        "prefill-cudnn": attention("CUDNN_ATTENTION", is_causal=True),
        "decode-flash": attention("FLASH_ATTENTION", is_causal=False),
        "humming": lambda x, layer: layer(x),
    }


def humming_layer(words: Tensor, scales: Tensor) -> Any:
    """A layer for rows of symmetric 4-bit codes, eight to a word, and their groups' scales."""
    rows, columns = words.shape[0], 8 * words.shape[1]
    config = {"dtype": "int4", "group_size": columns // scales.shape[1]}
    layer = importlib.import_module("humming.layer").HummingLayer(
        shape_n=rows, shape_k=columns, weight_config=config, torch_dtype=scales.dtype
    )
    layer.cuda().load_from_tensors({"weight": words, "weight_scale": scales})
    layer.transform()
    return layer


def copy_of(name: str, inputs: list[Tensor]) -> list[Any]:
    """One call's own arguments. As in the benchmark's matmuls, all share their activations."""
    if name == "humming":
        return [inputs[0], humming_layer(*inputs[1:])]
    return [tensor.clone() for tensor in inputs]


def read_tensor(torch: Any, description: str) -> Tensor:
    """The next input, on the GPU."""
    name, extents = description.split(":")
    dtype = {"f16": torch.float16, "f32": torch.float32, "i32": torch.int32}[name]
    shape = [int(extent) for extent in extents.split("x")]
    data = bytearray(sys.stdin.buffer.read(math.prod(shape) * dtype.itemsize))
    return torch.frombuffer(data, dtype=dtype).reshape(shape).cuda()


def measure(
    torch: Any, operator: Operator, copies: list[list[Tensor]], calls: int
) -> tuple[float, Tensor]:
    """The median seconds of a call in a replayed CUDA graph, and the last call's result."""
    # A first call may load or choose kernels, which a capture doesn't allow.
    operator(*copies[0])
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in range(calls - 1):
            operator(*copies[call % len(copies)])
        result = operator(*copies[(calls - 1) % len(copies)])
    result.fill_(math.nan)

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    milliseconds: list[float] = []
    for _ in range(WARM_UP + RUNS):
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        milliseconds.append(start.elapsed_time(end))
    return statistics.median(milliseconds[WARM_UP:]) / 1000 / calls, result


def answer(torch: Any, request: str, replies: BinaryIO) -> None:
    """Reads the inputs of one request, and writes its time and its result."""
    name, calls, count, *descriptions = request.split()
    inputs = [read_tensor(torch, description) for description in descriptions]
    copies = [copy_of(name, inputs) for _ in range(int(count))]
    seconds, result = measure(torch, operators(torch)[name], copies, int(calls))
    data = bytearray(result.numel() * result.element_size())
    torch.frombuffer(data, dtype=result.dtype).copy_(result.reshape(-1))
    replies.write(f"{seconds}\n".encode())
    replies.write(data)


def main() -> None:
    """Serves requests on the GPU whose number is the argument, until its input ends."""
    # Whatever a library prints must not end up among the replies.
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        try:
            torch = importlib.import_module("torch")
        except (ImportError, OSError) as error:
            replies.write(f"python3 can't import it ({error})\n".encode())
            return
        if not torch.cuda.is_available():
            replies.write(b"it can't use the GPU\n")
            return
        torch.cuda.set_device(int(sys.argv[1]))
        has_humming = importlib.util.find_spec("humming") is not None
        replies.write(b"ready with Humming\n" if has_humming else b"ready\n")
        replies.flush()
        while request := sys.stdin.buffer.readline():
            answer(torch, request.decode(), replies)
            torch.cuda.empty_cache()
            replies.flush()


if __name__ == "__main__":
    main()
