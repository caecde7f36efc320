// The bare system calls of a 32-byte save, timed one by one, for each way to make the file.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

enum Way { kOriginal, kUnnamed, kUnnamedWithFolderKept, kRenamed };
enum Stage { kCheck, kOpen, kWrite, kPublish, kClose };

// Saves `name` in `folder`, which `kept` is open on. Gives each stage's microseconds, or false.
extern "C" bool time_calls(int way, const char *folder, int kept, const char *name, double *spent) {
  const std::string path = std::string(folder) + "/" + name;
  const std::string temporary = std::string(folder) + "/." + name;
  const char bytes[34] = "11";
  bool ok = true;
  int file = -1;
  const auto timed = [&](Stage stage, auto call) {
    const auto start = std::chrono::steady_clock::now();
    ok &= call() >= 0;
    const auto elapsed = std::chrono::steady_clock::now() - start;
    spent[stage] = std::chrono::duration<double, std::micro>(elapsed).count();
  };
  struct stat status;
  struct rlimit limit;
  if (way == kOriginal) timed(kCheck, [&] { return stat(folder, &status); });
  if (way == kUnnamed) timed(kCheck, [&] { return getrlimit(RLIMIT_FSIZE, &limit); });
  timed(kOpen, [&] {
    if (way == kOriginal) return file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (way == kRenamed) return file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666);
    return file = openat(kept, way == kUnnamed ? folder : ".", O_WRONLY | O_TMPFILE, 0666);
  });
  timed(kWrite, [&] { return write(file, bytes, sizeof bytes); });
  timed(kPublish, [&]() -> long {
    if (way == kOriginal) return lseek(file, 0, SEEK_SET) + write(file, "1", 1);
    if (way == kRenamed) return rename(temporary.c_str(), path.c_str());
    return linkat(file, "", kept, way == kUnnamed ? path.c_str() : name, AT_EMPTY_PATH);
  });
  timed(kClose, [&] { return close(file); });
  return ok;
}
