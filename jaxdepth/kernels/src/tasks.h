// Runs numbered tasks on XLA's own thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

// Calls task(0) .. task(count - 1) in any order. The caller may itself be a pool thread, so it
// works through tasks and returns a future instead of waiting, which could deadlock.
template <class Task>
ffi::Future ForEachTask(ffi::ThreadPool pool, int64_t count, Task task) {
  const int64_t workers = std::max<int64_t>(1, std::min(count, pool.num_threads()));
  ffi::CountDownPromise done(workers);
  ffi::Future future(done);
  auto next = std::make_shared<std::atomic<int64_t>>(0);
  auto work = [=]() mutable {
    for (int64_t i; (i = next->fetch_add(1)) < count;) task(i);
    done.CountDown();
  };
  for (int64_t i = 1; i < workers; ++i) pool.Schedule(decltype(work)(work));
  work();
  return future;
}

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
