#pragma once

// Version 3 has another API, so its header counts as none.
#ifdef SUPPLE_HAS_ONEDNN
#include <dnnl_version.h>
#if DNNL_VERSION_MAJOR == 2
#define SUPPLE_HAS_ONEDNN_2
#endif
#endif

#ifdef SUPPLE_HAS_ONEDNN_2

#include <dnnl.h>
#include <dnnl_debug.h>

#include <memory>

#include "vm/host/shared_object.h"

/// oneDNN's C API and its OpenMP threads, opened at run time.
namespace supple::vm::libraries::onednn {

struct Api {
  SharedObject object{"libdnnl.so.2"};

#define SUPPLE_DNNL(name) decltype(&::dnnl_##name) name = SUPPLE_FIND(object, dnnl_##name)
  SUPPLE_DNNL(dilated_convolution_forward_desc_init);
  SUPPLE_DNNL(engine_create);
  SUPPLE_DNNL(engine_destroy);
  SUPPLE_DNNL(matmul_desc_init);
  SUPPLE_DNNL(memory_create);
  SUPPLE_DNNL(memory_desc_equal);
  SUPPLE_DNNL(memory_desc_get_size);
  SUPPLE_DNNL(memory_desc_init_by_strides);
  SUPPLE_DNNL(memory_desc_init_by_tag);
  SUPPLE_DNNL(memory_destroy);
  SUPPLE_DNNL(memory_set_data_handle);
  SUPPLE_DNNL(post_ops_append_eltwise);
  SUPPLE_DNNL(post_ops_create);
  SUPPLE_DNNL(post_ops_destroy);
  SUPPLE_DNNL(primitive_attr_create);
  SUPPLE_DNNL(primitive_attr_destroy);
  SUPPLE_DNNL(primitive_attr_set_post_ops);
  SUPPLE_DNNL(primitive_attr_set_scratchpad_mode);
  SUPPLE_DNNL(primitive_create);
  SUPPLE_DNNL(primitive_desc_create);
  SUPPLE_DNNL(primitive_desc_destroy);
  SUPPLE_DNNL(primitive_desc_query_md);
  SUPPLE_DNNL(primitive_destroy);
  SUPPLE_DNNL(primitive_execute);
  SUPPLE_DNNL(reorder_primitive_desc_create);
  SUPPLE_DNNL(status2str);
  SUPPLE_DNNL(stream_create);
  SUPPLE_DNNL(stream_destroy);
  SUPPLE_DNNL(stream_wait);
#undef SUPPLE_DNNL
};

/// Throws Error if oneDNN can't be loaded.
const Api& api();

/// Throws Error, saying what oneDNN could not do, unless `status` is success.
void check(dnnl_status_t status, const char* action);

template <class Object>
using Owned = std::unique_ptr<Object, dnnl_status_t (*)(Object*)>;

/// Calls one of the functions that give a new object through their first argument.
template <class Object, class... Parameters, class... Arguments>
Owned<Object> create(const char* action, dnnl_status_t (*make)(Object**, Parameters...),
                     dnnl_status_t (*destroy)(Object*), Arguments... arguments) {
  Object* object = nullptr;
  check(make(&object, arguments...), action);
  return {object, destroy};
}

/// While it lives, what oneDNN plans or runs on this thread uses that many threads.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  int previous_;
};

}  // namespace supple::vm::libraries::onednn

#endif
