/* The runtime's C interface. Later releases only add to it.
 *
 * A function that returns supple_status leaves its results alone when it fails, and
 * supple_last_error then says why. The runtime keeps no pointer that it is given. */
#ifndef SUPPLE_VM_C_API_H
#define SUPPLE_VM_C_API_H

// NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum supple_status {
  SUPPLE_OK = 0,
  SUPPLE_ERROR = 1,         /* a bad file, argument or input, or too little memory */
  SUPPLE_INTERNAL_ERROR = 2 /* a bug in Supple */
} supple_status;

/* Element types. A bool is one byte, 0 or 1. */
enum {
  SUPPLE_BOOL = 0,
  SUPPLE_I8 = 1,
  SUPPLE_I16 = 2,
  SUPPLE_I32 = 3,
  SUPPLE_I64 = 4,
  SUPPLE_U8 = 5,
  SUPPLE_U16 = 6,
  SUPPLE_U32 = 7,
  SUPPLE_U64 = 8,
  SUPPLE_F16 = 9,
  SUPPLE_BF16 = 10,
  SUPPLE_F32 = 11,
  SUPPLE_F64 = 12
};

/* A dense row-major array in host memory. */
typedef struct supple_tensor {
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  void* data;
  void* owner; /* set by the runtime, and null in a tensor of your own */
} supple_tensor;

/* An input or output of a model. Its pointers are valid until the executable is freed. */
typedef struct supple_port {
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;       /* -1 for a size that varies */
  const char* const* symbols; /* each size as text: "784", "batch" or "past + seq" */
} supple_port;

/* One of a model's functions, without the tensors of its state. */
typedef struct supple_function {
  const char* name;
  const supple_port* inputs;
  size_t input_count;
  const supple_port* outputs;
  size_t output_count;
} supple_function;

/* Start from SUPPLE_VM_OPTIONS, which holds the defaults. */
typedef struct supple_vm_options {
  size_t size;          /* of this struct, so that it can grow */
  int32_t threads;      /* the caller's included; 0 for all that the process may use */
  int32_t device;       /* for a model that is compiled for CUDA */
  int64_t memory_limit; /* in bytes; 0 for none */
} supple_vm_options;
#define SUPPLE_VM_OPTIONS {sizeof(supple_vm_options), 0, 0, 0}

/* A compiled model. It is immutable, and threads may share it. */
typedef struct supple_executable supple_executable;
/* Runs an executable, one call at a time. It still works after an error. */
typedef struct supple_vm supple_vm;
/* The tensors that a model carries from one call to the next. Any VM of its executable and device
 * can run it, and it may outlive them. It is for one thread at a time: a second one gets an error.
 * A function that fails leaves it as it was. */
typedef struct supple_state supple_state;

/* Such as "0.1.0". */
const char* supple_version(void);
/* The message of this thread's last failure. It is valid until its next one. */
const char* supple_last_error(void);

/* An executable holds native code: load only what you trust. */
supple_status supple_load(const char* path, supple_executable** executable);
/* Maps the weights from the file instead of reading them, so that processes share one copy. Writing
 * to the file, as cp does, then changes the answers or kills the process. */
supple_status supple_load_mmap(const char* path, supple_executable** executable);
supple_status supple_load_bytes(const void* bytes, size_t size, supple_executable** executable);
/* Its VMs go on working. Null is allowed, as in the other functions that free. */
void supple_executable_free(supple_executable* executable);

/* These give an array, in the model's order, and leave its length in `count`. The first two are of
 * the function "main" or the only one, and are empty if there is no such function. */
const supple_port* supple_inputs(const supple_executable* executable, size_t* count);
const supple_port* supple_outputs(const supple_executable* executable, size_t* count);
const supple_function* supple_functions(const supple_executable* executable, size_t* count);
const supple_port* supple_state_tensors(const supple_executable* executable, size_t* count);

/* `options` may be null. */
supple_status supple_vm_create(const supple_executable* executable,
                               const supple_vm_options* options, supple_vm** vm);
void supple_vm_free(supple_vm* vm);

/* Reads the inputs where they lie, and fills `outputs` with new tensors. Those may be inputs of a
 * later call as they are, and may outlive the VM. Each needs supple_tensor_free. */
supple_status supple_run(supple_vm* vm, const supple_tensor* inputs, size_t input_count,
                         supple_tensor* outputs, size_t output_count);
/* Writes to the memory of `outputs`, which must have the results' types and shapes, and overlap
 * neither each other nor an input. A failure may leave that memory changed. */
supple_status supple_run_into(supple_vm* vm, const supple_tensor* inputs, size_t input_count,
                              const supple_tensor* outputs, size_t output_count);
/* The same two for the function of that name, which advances `state`. That may be null if the
 * function uses none. */
supple_status supple_call(supple_vm* vm, const char* function, supple_state* state,
                          const supple_tensor* inputs, size_t input_count, supple_tensor* outputs,
                          size_t output_count);
supple_status supple_call_into(supple_vm* vm, const char* function, supple_state* state,
                               const supple_tensor* inputs, size_t input_count,
                               const supple_tensor* outputs, size_t output_count);
/* Frees a tensor that the runtime made, and zeroes the struct. It leaves a tensor of your own
 * alone. */
void supple_tensor_free(supple_tensor* tensor);

/* Copies `count` initial tensors, each for the input of that name. The others start as zeros: empty
 * along an axis that grows, and otherwise of the sizes that their first call has. */
supple_status supple_state_create(const supple_vm* vm, const char* const* names,
                                  const supple_tensor* tensors, size_t count, supple_state** state);
supple_status supple_state_copy(const supple_state* state, supple_state** copy);
void supple_state_free(supple_state* state);
/* Gives a copy of one tensor, which needs supple_tensor_free. */
supple_status supple_state_read(const supple_state* state, const char* name, supple_tensor* tensor);
/* Goes back to what supple_state_create gave. */
supple_status supple_state_reset(supple_state* state);
/* The size of the axis along which tensors grow. */
supple_status supple_state_length(const supple_state* state, int64_t* length);
/* Cuts the tensors that grow back to that length. It fails if another tensor depends on what would
 * go, as a recurrent layer's does. */
supple_status supple_state_truncate(supple_state* state, int64_t length);
/* Makes each row i a copy of row rows[i]. An `axis` of -1 means each tensor's batch axis. */
supple_status supple_state_reorder(supple_state* state, const int64_t* rows, size_t count,
                                   int32_t axis);

/* Makes the call in progress, if any, fail. On a CPU that also ends the running kernel; on a GPU it
 * takes effect at the next iteration. Any thread may call it. */
void supple_cancel(supple_vm* vm);
/* Ends each later call in the same way once it has taken so long. 0 means no limit. */
supple_status supple_set_time_limit(supple_vm* vm, double seconds);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size)

#endif
