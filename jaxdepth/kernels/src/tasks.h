// The link to XLA: its buffers, and numbered tasks on its own thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

using In = ffi::AnyBuffer;
using Out = ffi::Result<ffi::AnyBuffer>;

inline Tensor View(const In& buffer) {
  return {buffer.untyped_data(), buffer.element_type() == ffi::BF16};
}

template <class T = float>
T* Data(const In& buffer) { return static_cast<T*>(buffer.untyped_data()); }

// Exports `function`, whose first parameter is the thread pool, under the name jaxdepth_NAME.
#define KERNEL(name, function, signature) \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxdepth_##name, function, \
                                ffi::Ffi::Bind().Ctx<ffi::ThreadPool>() signature)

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
