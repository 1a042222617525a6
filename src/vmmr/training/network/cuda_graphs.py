"""Replay a training step as a CUDA graph.

A step has about a thousand kernels, which Python launches more slowly than a GPU runs them.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor


class CudaGraphRunner[Output]:
    """Wraps a `function` of CUDA tensors, with one graph per batch size.

    The first batch of a size runs eagerly, the second is captured, and later ones are replayed.
    A function that synchronises with the host cannot be captured, and always runs eagerly.
    The next call overwrites the returned tensors.
    """

    def __init__(self, function: Callable[..., Output]) -> None:
        self.function = function
        self.stream = torch.cuda.Stream()
        # Both are keyed by batch size. A capture is a graph with its static inputs and output.
        self.is_capturable: dict[int, bool] = {}
        self.captures: dict[int, tuple[torch.cuda.CUDAGraph, list[Tensor], Output]] = {}

    def __call__(self, *inputs: Tensor) -> Output:
        batch_size = len(inputs[0])
        if not self.is_capturable.get(batch_size):
            return self._warm_up(*inputs)
        if batch_size not in self.captures:
            self._capture_graph(*inputs)
        graph, static_inputs, static_output = self.captures[batch_size]
        for static_input, tensor in zip(static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        graph.replay()
        return static_output

    def _warm_up(self, *inputs: Tensor) -> Output:
        """Run eagerly, so that cuDNN selects its kernels, and detect host synchronisation."""
        self.captures.clear()  # otherwise the activations would be allocated twice
        self.stream.wait_stream(torch.cuda.current_stream())
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                with torch.cuda.stream(self.stream):
                    output = self.function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self.stream)
        has_synchronised = any(
            "called a synchronizing" in str(warning.message) for warning in caught_warnings
        )
        self.is_capturable[len(inputs[0])] = not has_synchronised
        return output

    def _capture_graph(self, *inputs: Tensor) -> None:
        graph = torch.cuda.CUDAGraph()
        static_inputs = [tensor.clone() for tensor in inputs]
        # All graphs share the first one's memory pool.
        memory_pool = next((captured.pool() for captured, _, _ in self.captures.values()), None)
        with torch.cuda.graph(graph, memory_pool, self.stream):
            self.captures[len(inputs[0])] = graph, static_inputs, self.function(*static_inputs)
