// Ranges, reductions, parallel_invoke and task_group, at several thread limits.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <bedplate.hpp>
#include <cfenv>
#include <climits>
#include <functional>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "check.h"

namespace {

using bedplate::IndexRange;

template <typename Work>
int thrown_by(Work work) {
  try {
    work();
  } catch (const int thrown) {
    return thrown;
  }
  return -1;
}

void ranges_are_covered_once_in_pieces_of_their_grain() {
  for (const int size : {0, 1, 99, 100, 199, 200, 10007}) {
    std::vector<int> visits(size);
    bedplate::parallel_for(IndexRange(-50, size - 50, 100), [&](int begin, int end) {
      CHECK(end - begin >= std::min(size, 100));
      for (; begin < end; ++begin) ++visits[begin + 50];
    });
    bedplate::parallel_for(0, visits.size(), [&](std::size_t index) { ++visits[index]; });
    for (const int count : visits) CHECK(count == 2);
  }
  bedplate::parallel_for(5, -5, [](int) { CHECK(false); });
  bedplate::parallel_for(-1, [](std::size_t) { CHECK(false); });
  std::atomic<long long> covered{0};
  bedplate::parallel_for(INT_MIN, INT_MAX,
                         [&](int begin, int end) { covered += 0LL + end - begin; });
  CHECK(covered == UINT_MAX);
  CHECK_THROWS(IndexRange(0, 9, 0), BEDPLATE_ERROR_INVALID_ARGUMENT);
  CHECK_THROWS(IndexRange(-1, std::size_t{9}), BEDPLATE_ERROR_INVALID_ARGUMENT);
}

float uneven_sum(int threads) {
  const auto term = [](int index) { return 1.0f / static_cast<float>(1 + index % 977); };
  return bedplate::parallel_reduce(IndexRange(0, 100000), 0.0f, term, std::plus<>(), threads);
}

void reductions_keep_their_order_and_their_bits(float expected) {
  for (const int threads : {0, 1, 2, 3, 7}) CHECK(uneven_sum(threads) == expected);
  const auto spell = [](int begin, int end, std::string text) {
    for (; begin < end; ++begin) text += std::to_string(begin);
    return text;
  };
  for (const int size : {0, 1, 255, 3000}) {
    const IndexRange range(0, size, 3);
    CHECK(bedplate::parallel_reduce(range, std::string(), spell, std::plus<>()) ==
          spell(0, size, ""));
  }
  const auto is_small = [](int index) { return index < 900; };
  CHECK(!bedplate::parallel_reduce(IndexRange(0, 1000), true, is_small, std::logical_and<>()));
  const auto reject = [](int index) { return index == 700 ? throw index : index; };
  CHECK(thrown_by([&] {
          bedplate::parallel_reduce(IndexRange(0, 999), 0, reject, std::plus<>());
        }) == 700);
}

// Counts the leaves of a recursion that uses every construct, and throws at the leaf `bad`.
int leaves(int begin, int end, int bad) {
  if (end - begin == 1) return begin == bad ? throw bad : 1;
  const int middle = begin + (end - begin + 2) / 3;
  int counts[2] = {};
  const auto half = [&](std::size_t side) {
    counts[side] = side ? leaves(middle, end, bad) : leaves(begin, middle, bad);
  };
  if (middle % 3 == 0) {
    bedplate::parallel_invoke([&] { half(0); }, [] {}, [&] { half(1); });
  } else if (middle % 3 == 1) {
    bedplate::task_group group;
    group.run([&] { half(1); });
    half(0);
    group.wait();
  } else {
    bedplate::parallel_for(2, half);
  }
  return counts[0] + counts[1];
}

void everything_nests_and_exceptions_come_through() {
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([] {
      CHECK(leaves(0, 5000, -1) == 5000);
      for (int bad = 0; bad < 200; bad += 7) CHECK(thrown_by([&] { leaves(0, 200, bad); }) == bad);
    });
  }
  for (auto &caller : callers) caller.join();
}

void a_group_takes_tasks_from_anywhere_and_can_be_reused() {
  bedplate::task_group group, other;
  std::atomic<int> runs{0};
  group.run([] { throw 4; });
  CHECK(thrown_by([&] { group.wait(); }) == 4);
  // Another thread queues these, each between two of a group that nobody waits for yet.
  std::thread([&] {
    for (int task = 0; task < 500; ++task) {
      other.run([] {});
      group.run(
          [&, one = std::make_unique<int>(1)] { group.run([&runs, add = *one] { runs += add; }); });
    }
    other.run([] {});
  }).join();
  group.wait();
  CHECK(runs == 500);

  const auto token = std::make_shared<int>();
  group.cancel();
  group.run([token] { CHECK(false); });
  CHECK(group.is_cancelled());
  group.wait();
  CHECK(!group.is_cancelled() && token.use_count() == 1);

  std::fesetround(FE_UPWARD);
  group.run([] { CHECK(std::fegetround() == FE_UPWARD); });
  std::fesetround(FE_TONEAREST);
  group.wait();
}

void each_small_task_gets_its_own_copy_of_what_it_captured() {
  bedplate::task_group group;
  std::vector<long> sums(5000);
  for (long task = 0; task < 5000; ++task) {
    long *sum = &sums[task];
    // The largest closure that a task carries. The next is a word larger.
    group.run([sum, task, a = 2 * task, b = 3 * task]() mutable { *sum += ++task + a + b; });
  }
  group.wait();
  for (long task = 0; task < 5000; ++task) {
    long *sum = &sums[task];
    group.run([sum, task, a = task, b = task, c = task] { *sum += task + a + b + c; });
  }
  group.wait();
  for (long task = 0; task < 5000; ++task) CHECK(sums[task] == 10 * task + 1);

  const char too_many[5 * sizeof(void *) + 1] = {};
  const bedplate_task nothing = [](void *, std::size_t) {};
  CHECK(bedplate_task_group_run_copy(group.get(), nothing, too_many, sizeof too_many) ==
        BEDPLATE_ERROR_LIMIT_EXCEEDED);
}

void a_task_starts_before_the_wait_and_a_sleeping_waiter_helps() {
  bedplate::task_group group;
  std::promise<void> started, helped;
  group.run([&] {
    started.set_value();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    // With one worker, only the waiting thread can run this.
    group.run([&] { helped.set_value(); });
    helped.get_future().wait();
  });
  started.get_future().wait();
  group.wait();
}

void a_child_is_told_of_unfinished_tasks_and_can_use_idle_groups() {
  bedplate::task_group busy, idle;
  idle.run([] {});
  idle.wait();
  busy.run([] {});
  if (fork() == 0) {
    CHECK_THROWS(busy.wait(), BEDPLATE_ERROR_FORKED);
    int runs = 0;
    idle.run([&] { ++runs; });
    idle.wait();
    _exit(runs != 1);
  }
  int status = 1;
  CHECK(wait(&status) > 0 && status == 0);
  busy.wait();
}

void meet(void *data, std::size_t index) {
  auto &present = *static_cast<std::atomic<int> *>(data);
  present += 1 << index;
  while (present != 31) std::this_thread::yield();
}

void calls_that_run_together_can_wait_for_each_other_and_are_profiled() {
  bedplate_profile *profile = nullptr;
  CHECK_OK(bedplate_profile_create(&profile));
  bedplate::parallel_for(6, [](std::size_t) {
    std::atomic<int> present{0};
    CHECK_OK(bedplate_pool_run_together(meet, &present, 5));
  });
  const auto summary =
      bedplate::detail::copied_out(bedplate_profile_report, profile, BEDPLATE_PROFILE_SUMMARY);
  for (const char *text : {"\"calls\":6,", "\"threads\":5,", "\"calls\":1,", "+0x"}) {
    CHECK(summary.find(text) != std::string::npos);
  }
  bedplate_profile_free(profile);
}

}  // namespace

int main() {
  setenv("BEDPLATE_NUM_THREADS", "4", 1);
  // With no worker, a task is sure to be unfinished at the fork.
  bedplate_pool_set_limit(1);
  a_child_is_told_of_unfinished_tasks_and_can_use_idle_groups();
  const float sum = uneven_sum(1);
  for (const std::size_t limit : {1, 2, 4}) {
    bedplate_pool_set_limit(limit);
    ranges_are_covered_once_in_pieces_of_their_grain();
    reductions_keep_their_order_and_their_bits(sum);
    everything_nests_and_exceptions_come_through();
    a_group_takes_tasks_from_anywhere_and_can_be_reused();
    each_small_task_gets_its_own_copy_of_what_it_captured();
    if (limit > 1) a_task_starts_before_the_wait_and_a_sleeping_waiter_helps();
    calls_that_run_together_can_wait_for_each_other_and_are_profiled();
  }
  CHECK(bedplate::detail::copied_out(bedplate_blas_share).substr(0, 2) == "[]");
}
