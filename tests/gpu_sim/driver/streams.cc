// Streams, events, capture and graphs.
#include <chrono>
#include <utility>

#include "tests/gpu_sim/driver/driver.h"

namespace gpu_sim {
namespace {

constexpr size_t max_queue_length = 1024;

struct Event {
  using Clock = std::chrono::steady_clock;

  bool timed;
  std::shared_ptr<Stream> stream;  // null until it is recorded
  int64_t position = 0;
  std::shared_ptr<Clock::time_point> time;
  std::shared_ptr<Stream::Capture> capture;

  bool is_complete() const { return !stream || stream->started >= position; }
};

auto& events = *new Handles<CUevent, Event>;
auto& graphs = *new Handles<CUgraph, Graph>;
auto& executable_graphs = *new Handles<CUgraphExec, Graph>;

void throw_sticky_error() { check(driver().sticky_error == CUDA_SUCCESS, driver().sticky_error); }

// Invalidates the captures of the streams that `forbids` picks, and fails if there is any.
template <class Predicate>
void check_captures(CUresult error, Predicate forbids) {
  bool allowed = true;
  for (auto& [handle, stream] : driver().streams.objects) {
    if (!stream->capture || !forbids(*stream)) continue;
    stream->capture->invalidated = true;
    allowed = false;
  }
  check(allowed, error);
}

void forbid_capture_of(const Stream& stream, CUresult error) {
  check_captures(error, [&](const Stream& capturing) { return &capturing == &stream; });
}

void add_dependency(Stream& waiter, const std::shared_ptr<Stream>& other, int64_t position) {
  if (other->started >= position) return;
  waiter.queue.push_back([other, position] { other->run_until(position); });
}

// The null stream and the blocking streams wait for each other.
void order_with_null_stream(Stream& stream) {
  const std::shared_ptr<Stream>& null_stream = driver().null_stream;
  if (&stream != null_stream.get()) {
    if (stream.blocking) add_dependency(stream, null_stream, null_stream->end());
    return;
  }
  check_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [](const Stream& s) { return s.blocking; });
  for (auto& [handle, other] : driver().streams.objects) {
    if (other->blocking) add_dependency(stream, other, other->end());
  }
}

// The first query says "not ready" but does the work, so that polling ends.
void poll(Stream& stream, int64_t position) {
  bool ready = stream.started >= position;
  stream.run_until(position);
  check(ready, CUDA_ERROR_NOT_READY);
}

Stream& stream_to_wait_for(CUstream handle) {
  Stream& stream = *stream_of(handle);
  forbid_capture_of(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  forbid_during_capture();
  if (&stream == driver().null_stream.get()) order_with_null_stream(stream);
  return stream;
}

Event& uncaptured_event(CUevent handle) {
  Event& event = *events.at(handle);
  if (event.capture) event.capture->invalidated = true;
  check(!event.capture, CUDA_ERROR_CAPTURED_EVENT);
  return event;
}

}  // namespace

void Stream::run_until(int64_t position) {
  while (started < position) {
    Work work = std::move(queue.front());
    queue.pop_front();
    ++started;
    try {
      if (driver().sticky_error == CUDA_SUCCESS) work();
    } catch (const Fault& fault) {
      report(fault);
      driver().sticky_error = fault.code;
    }
  }
}

const std::shared_ptr<Stream>& stream_of(CUstream handle) {
  bool is_null = !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
  return is_null ? driver().null_stream : driver().streams.at(handle);
}

void enqueue(CUstream handle, Work work) {
  Stream& stream = *stream_of(handle);
  if (stream.capture) {
    check(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return stream.capture->graph.push_back(std::move(work));
  }
  order_with_null_stream(stream);
  stream.queue.push_back(std::move(work));
  stream.run_until(stream.end() - static_cast<int64_t>(max_queue_length));
}

void wait_for_stream(CUstream handle) {
  Stream& stream = stream_to_wait_for(handle);
  ++counters.waits;
  stream.run_until(stream.end());
  throw_sticky_error();
}

void finish_queued_work() {
  bool waited = false;
  auto finish = [&](Stream& stream) {
    waited |= !stream.queue.empty();
    stream.run_until(stream.end());
  };
  for (auto& [handle, stream] : driver().streams.objects) finish(*stream);
  finish(*driver().null_stream);
  counters.waits += waited;
}

void wait_for_device() {
  check_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](const Stream&) { return true; });
  int64_t waits = counters.waits;
  finish_queued_work();
  counters.waits = waits + 1;
  throw_sticky_error();
}

void forbid_during_capture() {
  check_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](const Stream& stream) {
    const Stream::Capture& capture = *stream.capture;
    if (capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
           capture.thread == std::this_thread::get_id();
  });
}

}  // namespace gpu_sim

using namespace gpu_sim;

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return call([&] {
    check(handle && flags <= CU_STREAM_NON_BLOCKING);
    *handle = driver().streams.add(std::make_shared<Stream>(Stream{.blocking = flags == 0}));
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return call_to_release([&] {
    Stream& stream = *driver().streams.at(handle);
    stream.run_until(stream.end());
    driver().streams.remove(handle);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call([&] { wait_for_stream(handle); });
}

CUresult cuStreamQuery(CUstream handle) {
  return call([&] {
    Stream& stream = stream_to_wait_for(handle);
    poll(stream, stream.end());
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
  return call([&] {
    check(flags == 0);
    Stream& stream = *stream_of(handle);
    const Event& event = *events.at(event_handle);
    if (event.capture) {
      if (event.capture == stream.capture) return;
      fail(CUDA_ERROR_NOT_SUPPORTED, "a capture that spans streams is not simulated");
    }
    if (!event.stream) return;
    forbid_capture_of(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    add_dependency(stream, event.stream, event.position);
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return call([&] {
    check(handle);
    *handle = events.add(std::make_shared<Event>(Event{!(flags & CU_EVENT_DISABLE_TIMING)}));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return call_to_release([&] { events.remove(handle); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return call([&] {
    Event& event = *events.at(handle);
    auto time = std::make_shared<Event::Clock::time_point>();
    enqueue(stream_handle, [time] { *time = Event::Clock::now(); });
    const std::shared_ptr<Stream>& stream = stream_of(stream_handle);
    event = {event.timed, stream, stream->end(), time, stream->capture};
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call([&] {
    Event& event = uncaptured_event(handle);
    forbid_during_capture();
    ++counters.waits;
    if (event.stream) event.stream->run_until(event.position);
    throw_sticky_error();
  });
}

CUresult cuEventQuery(CUevent handle) {
  return call([&] {
    Event& event = uncaptured_event(handle);
    forbid_during_capture();
    if (event.stream) poll(*event.stream, event.position);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return call([&] {
    const Event &start = uncaptured_event(start_handle), &end = uncaptured_event(end_handle);
    check(start.timed && start.stream && end.timed && end.stream, CUDA_ERROR_INVALID_HANDLE);
    check(start.is_complete() && end.is_complete(), CUDA_ERROR_NOT_READY);
    give(milliseconds, std::chrono::duration<float, std::milli>(*end.time - *start.time).count());
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call([&] {
    const std::shared_ptr<Stream>& stream = stream_of(handle);
    check(stream != driver().null_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    check(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture =
        std::make_shared<Stream::Capture>(Stream::Capture{mode, std::this_thread::get_id()});
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call_to_release([&] {
    give(graph, nullptr);
    auto capture = std::exchange(stream_of(handle)->capture, nullptr);
    check(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    check(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              capture->thread == std::this_thread::get_id(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    check(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    *graph = graphs.add(std::make_shared<Graph>(std::move(capture->graph)));
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call([&] {
    const auto& capture = stream_of(handle)->capture;
    give(status, !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                 : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                        : CU_STREAM_CAPTURE_STATUS_ACTIVE);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long) {
  return call([&] {
    check(handle);
    *handle = executable_graphs.add(graphs.at(graph));
    ++counters.graph_instantiations;
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  return call([&] {
    forbid_capture_of(*stream_of(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    enqueue(stream, [graph = executable_graphs.at(handle)] {
      ++counters.graph_launches;
      for (const Work& work : *graph) work();
    });
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return call_to_release([&] { executable_graphs.remove(handle); });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return call_to_release([&] { graphs.remove(handle); });
}

CUresult sim_enqueue(CUstream stream, void (*callback)(void*), void* data, void (*destroy)(void*)) {
  std::shared_ptr<void> owned(data, destroy ? destroy : +[](void*) {});
  return call([&] { enqueue(stream, [callback, owned] { callback(owned.get()); }); });
}

// Programs that also run on drivers before 12.8 ask for this name.
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}
#endif
