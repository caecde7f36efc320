// The C++ wrappers for ending generations, and for following them from an event loop.
#include <poll.h>
#include <unistd.h>

#include <bedplate.hpp>
#include <map>
#include <thread>
#include <vector>

#include "check.h"

namespace {

constexpr std::int32_t kGenerations = 100;

void generate() {
  const bedplate::Writer writer;
  for (std::int64_t step = 1; step <= 3; ++step) {
    for (std::int32_t batch = 0; batch < kGenerations; ++batch) {
      writer.save(&step, 1, batch, step, "out/ids", 0);
      if (step == 3) writer.finish(batch, step, "out/ids", 0);
    }
  }
}

void an_event_loop_follows_many_generations() {
  bedplate::ReadOptions removing;
  removing.remove = true;
  std::map<std::uint64_t, bedplate::StepReader> readers;
  std::vector<std::uint64_t> keys;
  for (std::int32_t batch = 0; batch < kGenerations; ++batch) {
    readers.try_emplace(keys.emplace_back(batch), batch, 1, -1, "out/ids", 0, removing);
  }
  std::vector<std::vector<std::int64_t>> received(kGenerations);
  const auto send = [&](std::uint64_t key, const bedplate::Output &output) {
    received[key].push_back(*output.data<std::int64_t>());
  };
  std::thread producer(generate);

  const bedplate::ReadySet set;
  pollfd request{set.descriptor(), POLLIN, 0};
  for (;; keys = set.take()) {  // At first, the key of every reader.
    for (const std::uint64_t key : keys) {
      if (!readers.count(key)) continue;
      bedplate::Polled polled;
      while ((polled = readers.at(key).poll(set, key)).output) send(key, *polled.output);
      if (polled.ended) readers.erase(key);
    }
    if (readers.empty()) break;
    poll(&request, 1, -1);
  }

  producer.join();
  for (const auto &steps : received) CHECK((steps == std::vector<std::int64_t>{1, 2, 3}));
  CHECK(rmdir("out") == 0);
}

void a_failure_is_thrown_until_it_is_cleared() {
  bedplate::finish(-1, 0, "ids", 0, "no memory");
  CHECK_THROWS(bedplate::StepReader(-1, 1, -1, "ids", 0).next(), BEDPLATE_ERROR_GENERATION_FAILED);
  bedplate::clear(-1, "ids", 0);
  const bedplate::StepReader reader(-1, 1, -1, "ids", 0);
  CHECK_THROWS(reader.next(std::chrono::milliseconds(0)), BEDPLATE_ERROR_TIMEOUT);
  bedplate::finish(-1, 0, "ids", 0);
  CHECK(!reader.next());
}

}  // namespace

int main() {
  an_event_loop_follows_many_generations();
  a_failure_is_thrown_until_it_is_cleared();
}
