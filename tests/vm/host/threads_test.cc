#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <set>
#include <thread>

#include "support/host/file.h"
#include "tests/support/helpers.h"
#include "vm/host/cpu_count.h"
#include "vm/host/thread_pool.h"

namespace supple::vm {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;

constexpr int64_t much_work = 1 << 30;

/// Runs `body(part, parts)` as a kernel.
template <class Body>
void launch(ThreadPool& pool, int64_t work, Body body, const LaunchOptions& options = {}) {
  auto argument = reinterpret_cast<int64_t>(&body);
  auto kernel = [](const int64_t* arguments, int64_t part, int64_t parts, int64_t*) {
    (*reinterpret_cast<Body*>(arguments[0]))(part, parts);
    return 0;
  };
  pool.launch(kernel, &argument, work, options);
}

/// The thread that runs each part, when no part ends before all have started.
std::vector<pid_t> threads_of_parts(ThreadPool& pool) {
  std::vector<pid_t> threads(pool.threads());
  std::atomic<int> started = 0;
  auto deadline = std::chrono::steady_clock::now() + 5s;
  launch(pool, much_work, [&](int64_t part, int64_t parts) {
    threads[part] = gettid();
    ++started;
    while (started < parts && std::chrono::steady_clock::now() < deadline) sched_yield();
  });
  return threads;
}

bool uses_all_its_threads(ThreadPool& pool) {
  std::vector<pid_t> threads = threads_of_parts(pool);
  return std::set(threads.begin(), threads.end()).size() == pool.threads();
}

TEST(ThreadPool, SplitsByWork) {
  ThreadPool pool(4);
  auto runs = [&](int64_t work) {
    std::vector<int64_t> seen(4);
    launch(pool, work, [&](int64_t part, int64_t parts) { seen[part] += parts; });
    return seen;
  };
  EXPECT_THAT(runs(1), ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(runs(7999), ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(runs(12000), ElementsAre(3, 3, 3, 0));
  EXPECT_THAT(runs(INT64_MAX), ElementsAre(4, 4, 4, 4));
}

TEST(ThreadPool, RunsEachPartOnceEvenWithMoreThreadsThanCores) {
  for (int threads : {2, 3, 4 * usable_cpus()}) {
    ThreadPool pool(threads);
    std::vector<int> counts(threads);
    constexpr int launches = 5000;
    for (int i = 0; i < launches; ++i) {
      // The pauses catch the workers spinning, falling asleep and asleep.
      if (i % 100 == 0) std::this_thread::sleep_for(std::chrono::microseconds(i / 10));
      launch(pool, much_work, [&](int64_t part, int64_t) { ++counts[part]; });
    }
    EXPECT_THAT(counts, Each(launches));
  }
}

TEST(ThreadPool, RunsEachPieceOnceInEitherDirection) {
  ThreadPool pool(3);
  std::vector<int> counts(size_t{3} * ThreadPool::most_pieces);
  constexpr int launches = 2000;
  for (int i = 0; i < launches; ++i) {
    launch(pool, much_work, [&](int64_t part, int64_t) { ++counts.at(part); },
           {.most_pieces = ThreadPool::most_pieces, .backwards = i % 2 == 1});
  }
  EXPECT_THAT(counts, Each(launches));
}

TEST(ThreadPool, ASingleThreadCutsItsShareOnlyToGoBackwards) {
  ThreadPool pool(1);
  auto order = [&](bool backwards) {
    std::vector<int64_t> parts;
    launch(pool, much_work, [&](int64_t part, int64_t) { parts.push_back(part); },
           {.most_pieces = 3, .backwards = backwards});
    return parts;
  };
  EXPECT_THAT(order(false), ElementsAre(0));
  EXPECT_THAT(order(true), ElementsAre(2, 1, 0));
}

TEST(ThreadPool, OthersTakeOverThePiecesOfAThreadThatIsHeldUp) {
  ThreadPool pool(2);
  std::atomic<int> done = 0;
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  int done_meanwhile = 0;
  auto body = [&](int64_t part, int64_t parts) {
    while (part == 0 && done < parts - 1 && std::chrono::steady_clock::now() < deadline)
      sched_yield();
    if (part == 0) done_meanwhile = done;
    ++done;
  };
  launch(pool, much_work, body, {.most_pieces = 4});
  EXPECT_EQ(done_meanwhile, 7);
}

TEST(ThreadPool, SlicesALongLaunchIntoTheSameTasks) {
  for (const int threads : {1, 3}) {
    for (const int64_t work : {much_work, INT64_MAX}) {
      int polls = 0;
      ThreadPool pool(threads, [&] { ++polls; });
      constexpr int64_t tasks = 1001;
      std::vector<int> counts(tasks);
      auto body = [&](int64_t part, int64_t parts) {
        for (int64_t i = tasks * part / parts; i < tasks * (part + 1) / parts; ++i) ++counts[i];
      };
      launch(pool, work, body, {.most_pieces = threads});
      EXPECT_THAT(counts, Each(1));
      if (threads == 1) {
        EXPECT_GT(polls, 100);
      }
    }
  }
}

TEST(ThreadPool, AShortLaunchDoesNotPoll) {
  ThreadPool pool(1, [] { ADD_FAILURE(); });
  launch(pool, 1 << 20, [](int64_t, int64_t parts) { EXPECT_EQ(parts, 1); });
}

TEST(ThreadPool, APollThatThrowsEndsTheLaunchOnAllThreads) {
  for (const int threads : {1, 3}) {
    std::atomic<int64_t> slices = 0;
    bool stops = true;
    ThreadPool pool(threads, [&] {
      if (stops && slices > 0) fail("enough");
    });
    auto slowly = [&](int64_t, int64_t) {
      ++slices;
      std::this_thread::sleep_for(1ms);
    };
    EXPECT_EQ(message_of([&] { launch(pool, INT64_MAX, slowly); }), "enough");
    EXPECT_LT(slices, 100000);

    stops = false;
    slices = 0;
    std::atomic<int64_t> expected = 0;
    launch(pool, much_work, [&](int64_t, int64_t parts) {
      ++slices;
      expected = parts;
    });
    EXPECT_EQ(slices, expected);
  }
}

TEST(ThreadPool, TheCallerPollsWhileOnlyAWorkerIsInTheKernel) {
  static std::atomic<bool> started;
  started = false;
  ThreadPool pool(2, [] { fail("enough"); });
  auto kernel = [](const int64_t*, int64_t part, int64_t, int64_t* details) {
    while (part == 0 && !started) sched_yield();
    started = true;
    const auto should_stop = reinterpret_cast<int32_t (*)(void*)>(details[0]);
    while (part == 1 && should_stop(reinterpret_cast<void*>(details[1])) == 0) sched_yield();
    return 0;
  };
  EXPECT_EQ(message_of([&] { pool.launch(kernel, nullptr, 1 << 20); }), "enough");
}

TEST(ThreadPool, GivesEachPartToTheSameThreadEveryTime) {
  ThreadPool pool(3);
  ASSERT_TRUE(uses_all_its_threads(pool));
  std::this_thread::sleep_for(100ms);
  std::vector<pid_t> first = threads_of_parts(pool);
  EXPECT_EQ(first[0], gettid());
  std::this_thread::sleep_for(100ms);
  EXPECT_EQ(threads_of_parts(pool), first);
}

double cpu_seconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

TEST(ThreadPool, WorkersSleepThroughSmallLaunches) {
  auto worker_seconds = [] {
    return cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
  };
  ThreadPool pool(2);
  threads_of_parts(pool);
  double before = worker_seconds();
  for (auto end = std::chrono::steady_clock::now() + 200ms;
       std::chrono::steady_clock::now() < end;) {
    launch(pool, 1, [](int64_t, int64_t) {});
  }
  EXPECT_LT(worker_seconds() - before, 0.02);
}

TEST(ThreadPool, WorksAndCanBeDestroyedAfterFork) {
  auto used = std::make_unique<ThreadPool>(3);
  auto unused = std::make_unique<ThreadPool>(3);
  threads_of_parts(*used);
  threads_of_parts(*unused);
  pid_t child = fork();
  if (child == 0) {
    alarm(20);
    unused.reset();
    bool parallel = uses_all_its_threads(*used);
    used.reset();
    _exit(parallel ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(uses_all_its_threads(*used));
}

TEST(CpuCount, FollowsTheAffinityMask) {
  std::jthread([] {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof(mask), &mask), 0);
    EXPECT_EQ(usable_cpus(), 1);
  }).join();
}

std::optional<int> quota_given(const std::vector<std::pair<std::string, std::string>>& files) {
  ScratchFolder root;
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, content);
  }
  return cpu_quota(root.path());
}

TEST(CpuCount, ReadsTheTightestQuota) {
  EXPECT_EQ(quota_given({}), std::nullopt);
  EXPECT_EQ(
      quota_given({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
      std::nullopt);
  EXPECT_EQ(quota_given({{"proc/self/cgroup", "0::/a/b\n"},
                         {"sys/fs/cgroup/a/cpu.max", "250000 100000\n"},
                         {"sys/fs/cgroup/a/b/cpu.max", "800000 100000\n"}}),
            3);
  // Inside a container, the group's own folder is mounted as the root.
  EXPECT_EQ(quota_given({{"proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
            1);
}

}  // namespace
}  // namespace supple::vm
