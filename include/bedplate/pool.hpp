// Parallel loops, reductions and tasks over lambdas.
#ifndef BEDPLATE_POOL_HPP
#define BEDPLATE_POOL_HPP

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "core.hpp"

namespace bedplate {
namespace detail {

/// An exception must not cross the C interface, so it is caught here and thrown again later.
class FirstException {
 public:
  /// Runs `work`, unless earlier work has thrown or `stop` was called.
  template <typename Work>
  void run(Work &&work) noexcept {
    if (is_stopped()) return;
    try {
      work();
    } catch (...) {
      if (!(state_.fetch_or(kStopped | kThrown) & kThrown)) exception_ = std::current_exception();
    }
  }
  void stop() noexcept { state_.fetch_or(kStopped); }
  bool is_stopped() const noexcept { return state_.load(std::memory_order_relaxed) != 0; }

  /// Once all work has ended: throws what was caught, and is then as new.
  void rethrow() {
    if (!is_stopped()) return;
    const std::exception_ptr thrown = std::exchange(exception_, nullptr);
    state_ = 0;
    if (thrown) std::rethrow_exception(thrown);
  }

 private:
  static constexpr int kStopped = 1, kThrown = 2;
  std::atomic<int> state_{0};
  /// Written by the thread that sets kThrown.
  std::exception_ptr exception_;
};

template <typename Body, typename Index>
void call_for_range(Body &body, Index begin, Index end) {
  if constexpr (std::is_invocable_v<Body &, Index, Index>) {
    body(begin, end);
  } else {
    for (Index index = begin; index < end; ++index) body(index);
  }
}

template <typename Body>
struct LambdaLoop {
  Body &body;
  FirstException exception{};

  static void kernel(char **args, std::size_t *dimensions, std::size_t *, void *data) noexcept {
    auto &loop = *static_cast<LambdaLoop *>(data);
    // The one argument starts at address 0 with a step of 1, so its address is the index.
    const auto begin = static_cast<std::size_t>(reinterpret_cast<std::uintptr_t>(args[0]));
    loop.exception.run([&] { call_for_range(loop.body, begin, begin + dimensions[0]); });
  }
};

template <typename... Functions>
struct Invocation {
  std::tuple<Functions &...> functions;
  FirstException exception{};

  static void task(void *data, std::size_t index) noexcept {
    auto &self = *static_cast<Invocation *>(data);
    const auto call_one = [index](auto &...each) {
      std::size_t position = 0;
      ((position++ == index ? static_cast<void>(each()) : void()), ...);
    };
    self.exception.run([&] { std::apply(call_one, self.functions); });
  }
};

template <typename First, typename Last>
using CommonIndex = std::enable_if_t<std::is_integral_v<First> && std::is_integral_v<Last>,
                                     std::common_type_t<First, Last>>;

}  // namespace detail

/// Covers [0, count) with calls of body(index), or of body(begin, end) if it takes two arguments,
/// on up to `threads` threads; 0 means bedplate_get_num_threads().
///
/// If `body` throws, ranges not yet begun are skipped, and the first exception is thrown here once
/// the others have finished.
template <typename Body>
void parallel_for(std::size_t count, Body &&body, int threads = 0) {
  using Loop = detail::LambdaLoop<std::remove_reference_t<Body>>;
  Loop loop{body};
  char *first = nullptr;
  std::size_t step = 1;
  bedplate_parallel_for(reinterpret_cast<void *>(&Loop::kernel), &first, &count, &step, &loop, 0, 1,
                        threads);
  loop.exception.rethrow();
}

/// A negative count covers nothing, as in a for loop.
template <typename Count, typename Body,
          std::enable_if_t<std::is_integral_v<Count> && std::is_signed_v<Count>, int> = 0>
void parallel_for(Count count, Body &&body, int threads = 0) {
  parallel_for(static_cast<std::size_t>(std::max<Count>(count, 0)), body, threads);
}

/// The indices [first, last), to be cut into pieces of at least `grain`. It is empty unless
/// first < last.
template <typename Index>
class IndexRange {
  static_assert(std::is_integral_v<Index> && sizeof(Index) <= sizeof(std::size_t));

 public:
  template <typename First, typename Last, typename = detail::CommonIndex<First, Last>>
  IndexRange(First first, Last last, std::size_t grain = 1)
      : first_(checked(first)), last_(std::max(first_, checked(last))), grain_(grain) {
    if (grain == 0) throw Error(BEDPLATE_ERROR_INVALID_ARGUMENT, "grain must be at least 1, not 0");
  }

  Index first() const noexcept { return first_; }
  Index last() const noexcept { return last_; }
  std::size_t grain() const noexcept { return grain_; }
  std::size_t size() const noexcept {
    return static_cast<std::size_t>(last_) - static_cast<std::size_t>(first_);
  }

 private:
  template <typename Given>
  static Index checked(Given given) {
    const auto index = static_cast<Index>(given);
    if (static_cast<Given>(index) != given || (index > 0) != (given > 0)) {
      throw Error(BEDPLATE_ERROR_INVALID_ARGUMENT,
                  "the bound " + std::to_string(given) + " does not fit the range's index type");
    }
    return index;
  }

  Index first_, last_;
  std::size_t grain_;
};

template <typename First, typename Last>
IndexRange(First, Last, std::size_t = 1) -> IndexRange<detail::CommonIndex<First, Last>>;

namespace detail {

/// A range cut into as many blocks as its grain allows, up to `max_count`, of nearly equal length.
template <typename Index>
struct Blocks {
  Blocks(const IndexRange<Index> &range, std::size_t max_count)
      : first(static_cast<std::size_t>(range.first())),
        count(std::clamp(range.size() / range.grain(), std::size_t{1}, max_count)),
        length(range.size() / count),
        longer(range.size() % count) {}

  Index start(std::size_t block) const noexcept {
    return static_cast<Index>(first + block * length + std::min(block, longer));
  }

  std::size_t first, count, length, longer;
};

/// Passes on a step of a reduction. An identity written as 0 must not silently make the sum an int.
template <typename Value, typename Result>
Result &&untruncated(Result &&result) noexcept {
  using Plain = std::decay_t<Result>;
  if constexpr (std::is_integral_v<Value> && std::is_arithmetic_v<Plain>) {
    // Arithmetic on narrower integers gives an int.
    constexpr std::size_t kRoom = std::max(sizeof(Value), sizeof(int));
    static_assert(std::is_integral_v<Plain> && sizeof(Plain) <= kRoom,
                  "parallel_reduce would truncate: give the identity the result's type, as in 0.0");
  }
  return std::forward<Result>(result);
}

}  // namespace detail

/// parallel_for over a range. No call of body(begin, end) is shorter than the grain, unless the
/// whole range is.
template <typename Index, typename Body>
void parallel_for(const IndexRange<Index> &range, Body &&body, int threads = 0) {
  if (range.size() == 0) return;
  const detail::Blocks<Index> blocks(range, SIZE_MAX);
  const auto run_blocks = [&](std::size_t begin, std::size_t end) {
    detail::call_for_range(body, blocks.start(begin), blocks.start(end));
  };
  parallel_for(blocks.count, run_blocks, threads);
}

/// parallel_for over [first, last).
template <typename First, typename Last, typename Body, typename = detail::CommonIndex<First, Last>>
void parallel_for(First first, Last last, Body &&body, int threads = 0) {
  parallel_for(IndexRange(first, last), body, threads);
}

/// Reduces a range to one value, with the same bits on every run and at any thread count.
///
/// The range is cut into at most 256 blocks, by its size and grain alone. Each block's value is
/// body(begin, end, identity), or the values of body(index) combined. The blocks' values are then
/// combined from left to right, so `combine` must be associative, and need not be commutative.
/// Exceptions are as in parallel_for.
template <typename Index, typename Value, typename Body, typename Combine>
Value parallel_reduce(const IndexRange<Index> &range, Value identity, Body &&body,
                      Combine &&combine, int threads = 0) {
  if (range.size() == 0) return identity;
  const detail::Blocks<Index> blocks(range, 256);
  std::vector<std::optional<Value>> partials(blocks.count);
  const auto reduce_block = [&](std::size_t block) {
    const Index begin = blocks.start(block), end = blocks.start(block + 1);
    Value value = identity;
    if constexpr (std::is_invocable_v<Body &, Index, Index, Value>) {
      partials[block].emplace(detail::untruncated<Value>(body(begin, end, std::move(value))));
    } else {
      for (Index index = begin; index < end; ++index)
        value = detail::untruncated<Value>(combine(std::move(value), body(index)));
      partials[block].emplace(std::move(value));
    }
  };
  parallel_for(blocks.count, reduce_block, threads);
  Value result = std::move(*partials[0]);
  for (std::size_t block = 1; block < blocks.count; ++block) {
    result = combine(std::move(result), std::move(*partials[block]));
  }
  return result;
}

/// Calls the functions, in parallel if threads are free, and returns when all have. If one throws,
/// those not yet begun are skipped, and the first exception is thrown here.
template <typename... Functions>
void parallel_invoke(Functions &&...functions) {
  static_assert(sizeof...(Functions) > 0);
  using Invocation = detail::Invocation<std::remove_reference_t<Functions>...>;
  Invocation invocation{{functions...}};
  check(bedplate_pool_invoke(Invocation::task, &invocation, sizeof...(Functions)));
  invocation.exception.rethrow();
}

/// Tasks that run in the background and are waited for together. A task may add tasks to its own
/// group, and use other groups and loops. Tasks must not wait for each other.
class task_group {
 public:
  task_group() {
    bedplate_task_group *created = nullptr;
    check(bedplate_task_group_create(&created));
    handle_.reset(created);
  }
  /// Cancels the tasks that nobody waited for, waits for those that have begun, and drops their
  /// exception.
  ~task_group() {
    if (has_tasks_.load(std::memory_order_relaxed)) {
      cancel();
      bedplate_task_group_wait(get());
    }
  }
  task_group(const task_group &) = delete;
  task_group &operator=(const task_group &) = delete;

  /// Queues a call of `function`, which is moved or copied. Any thread may call this.
  template <typename Function>
  void run(Function &&function) {
    using Queued = Task<std::decay_t<Function>>;
    if (!has_tasks_.load(std::memory_order_relaxed))
      has_tasks_.store(true, std::memory_order_relaxed);
    if constexpr (std::is_trivially_copyable_v<Queued> && sizeof(Queued) <= 5 * sizeof(void *) &&
                  alignof(Queued) <= alignof(void *)) {
      const Queued task{&exception_, std::forward<Function>(function)};
      check(bedplate_task_group_run_copy(get(), Queued::call, &task, sizeof task));
    } else {
      std::unique_ptr<Queued> task(new Queued{&exception_, std::forward<Function>(function)});
      check(bedplate_task_group_run(get(), Queued::call_and_delete, task.get(), 0));
      task.release();
    }
  }

  /// Returns when all tasks have ended, and runs tasks meanwhile. If one threw, those not yet begun
  /// were skipped, and the first exception is thrown here. The group can then be used again.
  void wait() {
    has_tasks_.store(false, std::memory_order_relaxed);
    check(bedplate_task_group_wait(get()));
    exception_.rethrow();
  }

  /// Skips the tasks that have not begun, until the next wait has returned.
  void cancel() noexcept { exception_.stop(); }
  /// Whether the group was cancelled or a task threw. A long task can ask, and end early.
  bool is_cancelled() const noexcept { return exception_.is_stopped(); }

  bedplate_task_group *get() const noexcept { return handle_.get(); }

 private:
  template <typename Function>
  struct Task {
    detail::FirstException *exception;
    Function function;

    static void call(void *data, std::size_t) noexcept {
      Task &task = *static_cast<Task *>(data);
      task.exception->run(task.function);
    }
    static void call_and_delete(void *data, std::size_t) noexcept {
      call(data, 0);
      delete static_cast<Task *>(data);
    }
  };

  detail::FirstException exception_;
  std::atomic<bool> has_tasks_{false};
  detail::Handle<bedplate_task_group, bedplate_task_group_free> handle_;
};

}  // namespace bedplate

#endif  // BEDPLATE_POOL_HPP
