#include "vm/libraries/onednn_api.h"

#ifdef SUPPLE_HAS_ONEDNN_2

#include <dlfcn.h>
#include <pthread.h>

#include <utility>

#include "support/error.h"

namespace supple::vm::libraries::onednn {
namespace {

/// Looks where oneDNN's own calls look: in the program first, which may bring another OpenMP.
template <class Signature>
Signature* find_openmp(const char* symbol) {
  void* global = dlsym(RTLD_DEFAULT, symbol);
  return reinterpret_cast<Signature*>(global ? global : api().object.address(symbol));
}

struct OpenMp {
  static constexpr int pause_soft = 1;

  int (*get_max_threads)() = find_openmp<int()>("omp_get_max_threads");
  void (*set_num_threads)(int) = find_openmp<void(int)>("omp_set_num_threads");
  int (*pause_resource_all)(int) = find_openmp<int(int)>("omp_pause_resource_all");
};

const OpenMp& openmp() {
  static const OpenMp functions;
  return functions;
}

thread_local bool leads_team = false;

/// In a forked child, GNU OpenMP would wait forever for the threads of this thread's team. Once
/// they are dismissed, both processes start new ones when they need them.
void dismiss_team() {
  if (std::exchange(leads_team, false)) openmp().pause_resource_all(OpenMp::pause_soft);
}

[[maybe_unused]] const int registered = pthread_atfork(dismiss_team, nullptr, nullptr);

}  // namespace

const Api& api() {
  static const Api functions;
  return functions;
}

void check(dnnl_status_t status, const char* action) {
  if (status != dnnl_success) fail("oneDNN cannot {}: {}", action, api().status2str(status));
}

ThreadScope::ThreadScope(int threads) : previous_(openmp().get_max_threads()) {
  leads_team = leads_team || threads > 1;
  openmp().set_num_threads(threads);
}

ThreadScope::~ThreadScope() { openmp().set_num_threads(previous_); }

}  // namespace supple::vm::libraries::onednn

#endif
