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
wait for each other; for concurrent calls, give each thread its own VM. `vm[name]` gives one of
several functions, and the VM itself runs `main`, or the only one.

Args:
    executable: The compiled model.
    threads: The number of threads that compute, including the caller's. 0 means as many as the
        affinity mask and the CPU quota allow.
    memory_limit: The most bytes that one call may need for its arena, pool and newly allocated
        outputs, together with the VM's states. A call that needs more raises `Error`. None means
        no limit.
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
    state: The `State` to read and advance, if the model was compiled with one. A call that fails
        leaves it as it was.
    out: Arrays to write the outputs to, in the model's order. They must have the outputs' types
        and shapes, and overlap neither each other nor an input. A failed call may change them.
    timeout: The time limit in seconds, including any wait for another thread's call on this VM.

Returns:
    A list of the outputs in the model's order: new NumPy arrays, or the arrays of `out`.

Raises:
    Error: An input has the wrong name, type or shape, a run-time check fails, the time or memory
        limit is exceeded, the call is cancelled, or the state is missing, another executable's or
        in use.
    TypeError: `inputs` is neither a dict nor a list, or `out` is not a list.)";

inline constexpr const char* call = R"(Runs the model once, as in `vm(x, mask=m)`.

It takes the inputs by position or by name, and a `State` as `state`. It returns a single output
as it is, and several as a tuple.)";

inline constexpr const char* function = R"(Gives one of the executable's functions.

Args:
    name: Its name. "main" also names an executable's only function.

Raises:
    Error: There is no such function.)";

inline constexpr const char* new_state = R"(Makes a state for the calls of one sequence or batch.

Args:
    initial: Arrays by input name, which it copies. The other tensors start as zeros: empty along
        an axis that grows, and otherwise of the sizes that their first call has.

Raises:
    Error: The model was compiled without `state`, a name or a type is wrong, or the memory limit
        is exceeded.)";

inline constexpr const char* state = R"(The tensors that a model carries from one call to the next.

`VM.new_state` makes one, and each call that is given it advances it. Its tensors stay where the
model runs. Any VM of the same executable and device can run it, but only one thread may use it at
a time: a second one gets an `Error`.)";

inline constexpr const char* read_state = R"(Copies all its tensors to NumPy arrays.

Returns:
    A dict by input name, which `VM.new_state` takes. Sizes that no call has given yet are 0.)";

inline constexpr const char* truncate = R"(Cuts the tensors that grow back to a length.

It takes constant time. Tensors that don't grow stay as they are.

Args:
    length: From 0 to the state's `length`.

Raises:
    Error: The length is out of range, no tensor grows in place, or one that doesn't grow
        depends on what would be cut, as a recurrent layer's does.)";

inline constexpr const char* reorder = R"(Reorders, repeats or drops the rows of the batch.

Args:
    rows: For each new row, the index of the old row that it is a copy of.
    axis: The axis of the rows in every tensor. By default it is the one that has the batch's
        symbol, and a tensor of fixed sizes stays as it is. A batch of fixed size needs it.

Raises:
    Error: An index is out of range, a fixed batch size would change, or the axis is ambiguous.)";

inline constexpr const char* memory_usage = R"(Reports the VM's memory use, in bytes.

Returns:
    A dict. `held_bytes` is what the VM now keeps for later calls. `arena_bytes`
    and `heap_bytes` are the last call's peaks for temporaries inside and outside the arena.
    `needed_bytes` is the last call's peak as counted against `memory_limit`. If the model has
    state, `state_bytes` is what the states take that this VM made or was the last to run.)";

}  // namespace supple::python::doc
