#pragma once

/// The longer docstrings of the native modules. `help` shows them, and
/// docs/reference/generate_python.py makes the Python reference from them.
namespace supple::python::doc {

inline constexpr const char* error = R"(The exception for a bad model, input, option or file.

A call that is cancelled, or that exceeds its time or memory limit, raises it too. The message
names the cause. A VM that has raised it remains usable.)";

inline constexpr const char* executable = R"(A compiled model: bytecode, native code and weights.

`compile`, `from_torch` and `load` return one, and a `VM` runs it. An executable is immutable, so
any number of VMs and threads may share it. It pickles as the content of its .supple file.)";

inline constexpr const char* save = R"(Writes the executable as one .supple file.

The write is atomic: if it fails, an earlier file at that path is left intact.

Args:
    path: The file to create or replace.

Raises:
    Error: The file can't be written.)";

inline constexpr const char* load = R"(Reads a .supple file.

The file holds native code, so load only files that you trust.

Args:
    path: A file that `save` or `supple compile` wrote.
    mmap: Maps the weights from the file instead of reading them, so that processes share one
        copy. Writing to a mapped file, as `cp` does, changes the results or kills the process.

Returns:
    The executable.

Raises:
    Error: The file can't be read, is damaged, or has a newer format.)";

inline constexpr const char* virtual_machine = R"(Runs an executable, one call at a time.

A VM owns a thread pool, and keeps its working memory between calls. Calls from several threads
wait for each other; for concurrent calls, give each thread its own VM.

Args:
    executable: The compiled model.
    threads: The number of threads that compute, including the caller's. 0 means as many as the
        affinity mask and the CPU quota allow.
    memory_limit: The most bytes that one call may need for its arena, pool and newly allocated
        outputs. A call that needs more raises `Error`. None means no limit.
    shape_log: A file to which each successful call appends the values of its symbols. `compile`
        can choose buckets from it.
    device: The index of the GPU that runs a model compiled for CUDA.
    stream: The handle of the CUDA stream to run on, which must outlive the VM. With None, the VM
        creates its own.

Raises:
    Error: This processor lacks an instruction set that the executable needs, the GPU can't be
        used, or an option is invalid.)";

inline constexpr const char* run = R"(Runs the model once, with the GIL released.

An array is a NumPy array or any object with `__dlpack__`, such as a PyTorch tensor. For a model
compiled for CUDA, it may also be an object with `__cuda_array_interface__`.

Args:
    inputs: A dict of arrays by input name, or a list of arrays in the model's order. Element
        types must match the model's, and are never converted. An input that is not contiguous is
        copied. Pass an ONNX sequence as a list of arrays, and an absent optional as None.
    out: Arrays to write the outputs to, in the model's order. They must have the outputs' types
        and shapes, and overlap neither each other nor an input. A failed call may change them.
    timeout: The time limit in seconds, including any wait for another thread's call on this VM.

Returns:
    A list of the outputs in the model's order: new NumPy arrays, or the arrays of `out`.

Raises:
    Error: An input has the wrong name, type or shape, a run-time check fails, the time or memory
        limit is exceeded, or the call is cancelled.
    TypeError: `inputs` is neither a dict nor a list, or `out` is not a list.)";

inline constexpr const char* memory_usage = R"(Reports the VM's memory use, in bytes.

Returns:
    A dict with four keys. `held_bytes` is what the VM now keeps for later calls. `arena_bytes`
    and `heap_bytes` are the last call's peaks for temporaries inside and outside the arena.
    `needed_bytes` is the last call's peak as counted against `memory_limit`.)";

}  // namespace supple::python::doc
