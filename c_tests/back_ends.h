/* Which ways of reading this system allows, found without the library. Needs _GNU_SOURCE. */
#ifndef BEDPLATE_TESTS_BACK_ENDS_H
#define BEDPLATE_TESTS_BACK_ENDS_H

#include <bedplate.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

/* The errno with which the system refuses `io` for `path`, or 0. */
static inline int refusal_of(bedplate_io io, const char *path) {
  if (io != BEDPLATE_IO_RING && io != BEDPLATE_IO_DIRECT) return 0;
#ifdef __linux__
  enum { IO_URING_SETUP = 425 };
  uint64_t parameters[15] = {0};
  const int descriptor = io == BEDPLATE_IO_RING ? (int)syscall(IO_URING_SETUP, 1, parameters)
                                                : open(path, O_RDONLY | O_DIRECT);
  if (descriptor < 0) return errno;
  /* A file can take the flag and still report no alignment that works, as under qemu-user. */
  enum { DIOALIGN = 0x2000, MASK = 0, OFFSET_ALIGNMENT = 39 };
  uint32_t status[64] = {0};
  const int has_no_alignment = io == BEDPLATE_IO_DIRECT &&
                               syscall(SYS_statx, descriptor, "", AT_EMPTY_PATH, DIOALIGN, status) == 0 &&
                               (status[MASK] & DIOALIGN) && status[OFFSET_ALIGNMENT] == 0;
  close(descriptor);
  return has_no_alignment ? EINVAL : 0;
#else
  (void)path;
  return ENOSYS;
#endif
}

/* Whether `backend` is `io`, or its fallback if that is refused. */
static inline int ran_as_asked(bedplate_io backend, bedplate_io io, const char *path) {
  if (io == BEDPLATE_IO_DIRECT && refusal_of(io, path)) io = BEDPLATE_IO_RING;
  if (io == BEDPLATE_IO_RING && refusal_of(io, path)) io = BEDPLATE_IO_PREAD;
  return io == BEDPLATE_IO_AUTO ? backend != BEDPLATE_IO_AUTO : backend == io;
}

/* The exit status of a test whose checks have passed: 77 and a reason if a back end never ran. */
static inline int skip_if_a_back_end_is_refused(const char *path) {
  const int ring = refusal_of(BEDPLATE_IO_RING, path);
  const int direct = refusal_of(BEDPLATE_IO_DIRECT, path);
  if (ring) printf("io_uring is refused (%s); all else passed\n", strerror(ring));
  if (direct) printf("O_DIRECT is refused (%s); all else passed\n", strerror(direct));
  return ring || direct ? 77 : 0;
}

#endif /* BEDPLATE_TESTS_BACK_ENDS_H */
