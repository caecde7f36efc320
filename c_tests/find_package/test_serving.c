/* Following several generations from a host's own event loop, in plain C. */
#define _XOPEN_SOURCE 700

#include <bedplate.h>
#include <errno.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { READERS = 20, STEPS = 5, FAILING = 7, TIMEOUT_MS = 200000 };

static bedplate_step_reader *readers[READERS];
static int32_t steps_read[READERS];
static int ended;

static void save(int32_t batch, int32_t step) {
  CHECK_OK(bedplate_save_with_output(&step, 1, BEDPLATE_DTYPE_INT32, batch, step, "out/x", 0, NULL));
}

static int is_readable(const bedplate_ready_set *set, int timeout_ms) {
  struct pollfd request = {.events = POLLIN};
  CHECK_OK(bedplate_ready_set_descriptor(set, &request.fd));
  return poll(&request, 1, timeout_ms) == 1;
}

static void drain(const bedplate_ready_set *set, uint64_t key) {
  if (!readers[key]) return;
  bedplate_output *output;
  bedplate_status status;
  while ((status = bedplate_step_reader_poll(readers[key], set, key, &output)) == BEDPLATE_OK) {
    CHECK(*(const int32_t *)bedplate_output_data(output) == ++steps_read[key]);
    bedplate_output_free(output);
  }
  if (status == BEDPLATE_ERROR_TIMEOUT) return;
  CHECK(steps_read[key] == STEPS);
  if (key == FAILING) {
    CHECK(status == BEDPLATE_ERROR_GENERATION_FAILED && strstr(bedplate_last_error(), "no memory"));
  } else {
    CHECK(status == BEDPLATE_ERROR_INDEX_OUT_OF_RANGE);
  }
  bedplate_step_reader_free(readers[key]);
  readers[key] = NULL;
  ++ended;
}

static void one_descriptor_follows_every_generation_to_its_end(void) {
  bedplate_ready_set *set;
  bedplate_writer *writer;
  const bedplate_output_options removing = {.struct_size = sizeof removing, .remove = 1};
  CHECK_OK(bedplate_ready_set_create(&set));
  CHECK_OK(bedplate_writer_create(NULL, &writer));
  for (int32_t batch = 0; batch < READERS; ++batch) {
    save(batch, 99);
    CHECK_OK(bedplate_save_finish(batch, 0, "out/x", 0, "an earlier run's \xff", NULL));
    CHECK_OK(bedplate_save_clear(batch, "out/x", 0));
  }
  for (int32_t batch = 0; batch < READERS; ++batch) {
    CHECK_OK(bedplate_step_reader_create(batch, 1, -1, "out/x", 0, &removing, &readers[batch]));
    drain(set, batch);
  }
  for (int32_t batch = 0; batch < READERS; ++batch) {
    for (int32_t step = 1; step <= STEPS; ++step) {
      CHECK_OK(
          bedplate_writer_save(writer, &step, 1, BEDPLATE_DTYPE_INT32, batch, step, "out/x", 0, -1));
    }
    const char *error = batch == FAILING ? "no memory" : NULL;
    CHECK_OK(bedplate_writer_finish(writer, batch, STEPS, "out/x", 0, error, -1));
  }
  while (ended < READERS) {
    uint64_t keys[3];
    size_t count;
    CHECK(is_readable(set, TIMEOUT_MS));
    CHECK_OK(bedplate_ready_set_take(set, keys, 3, &count));
    CHECK(count > 0);
    for (size_t index = 0; index < count; ++index) drain(set, keys[index]);
  }
  bedplate_writer_free(writer);
  bedplate_ready_set_free(set);
  CHECK(rmdir("out") == 0);
}

/* Waits for `key`, and reads the step that is expected then. */
static void receive(const bedplate_step_reader *reader, const bedplate_ready_set *set,
                    uint64_t key) {
  bedplate_output *output;
  uint64_t taken;
  size_t count;
  CHECK(is_readable(set, TIMEOUT_MS));
  CHECK_OK(bedplate_ready_set_take(set, &taken, 1, &count));
  CHECK(count == 1 && taken == key && !is_readable(set, 0));
  CHECK_OK(bedplate_step_reader_poll(reader, set, key, &output));
  bedplate_output_free(output);
}

static void a_set_survives_fork_and_the_closing_of_its_descriptor(void) {
  bedplate_ready_set *set;
  bedplate_step_reader *reader;
  bedplate_output *output;
  int32_t descriptor;
  size_t count;
  CHECK_OK(bedplate_ready_set_create(&set));
  CHECK_OK(bedplate_ready_set_descriptor(set, &descriptor));
  CHECK_OK(bedplate_step_reader_create(0, 1, -1, "out/x", 0, NULL, &reader));
  CHECK_STATUS(bedplate_step_reader_poll(reader, set, 1, &output), BEDPLATE_ERROR_TIMEOUT, "step_1");
#ifdef __SANITIZE_ADDRESS__
  /* Its allocator can stay locked in the child, if another thread was using it. */
  save(0, 1);
#else
  int status;
  if (fork() == 0) {
    CHECK(!is_readable(set, 0));
    CHECK_STATUS(bedplate_step_reader_poll(reader, set, 2, &output), BEDPLATE_ERROR_TIMEOUT, "");
    save(0, 1);
    receive(reader, set, 2);
    _exit(0);
  }
  CHECK(wait(&status) > 0 && status == 0);
#endif
  receive(reader, set, 1);

  CHECK_STATUS(bedplate_step_reader_poll(reader, set, 3, &output), BEDPLATE_ERROR_TIMEOUT, "step_2");
  CHECK(close(descriptor) == 0);
  save(0, 2);
  CHECK_STATUS(bedplate_ready_set_take(set, NULL, 0, &count), BEDPLATE_ERROR_IO, "closed");
  CHECK(bedplate_last_errno() == EBADF);
  receive(reader, set, 3);

  CHECK_STATUS(bedplate_step_reader_poll(reader, set, 4, &output), BEDPLATE_ERROR_TIMEOUT, "step_3");
  bedplate_ready_set_free(set);
  save(0, 3);
  CHECK_OK(bedplate_step_reader_next(reader, 0, &output));
  bedplate_output_free(output);
  bedplate_step_reader_free(reader);
}

int main(void) {
  one_descriptor_follows_every_generation_to_its_end();
  a_set_survives_fork_and_the_closing_of_its_descriptor();
  return 0;
}
