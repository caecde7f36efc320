// A Metal runtime for TVM 0.27, on bedplate's C interface.
//
// Loading it registers `bedplate.metal.install(device)`, and calling that registers what TVM's own
// Metal runtime would. With BEDPLATE_TVM_INSTALL_AT_START defined, as the CMake target does, it is
// installed on the "auto" device before main.
//
// As on a Mac, a tensor's data pointer is a buffer's handle and not its address.

#include <bedplate.h>
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <tvm/runtime/device_api.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

static_assert(std::string_view(TVM_VERSION).substr(0, 5) == "0.27.",
              "bedplate's adapter was made for TVM 0.27, and these headers are of " TVM_VERSION);

namespace bedplate::tvm_mirror {

/// runtime::TimerNode, whose header cannot be compiled from TVM's wheel. TVM calls these methods by
/// their order, so the class is not in the unnamed namespace, where they would seem unused.
class TimerNode : public ::tvm::ffi::Object {
 public:
  virtual void Start() = 0;
  virtual void Stop() = 0;
  virtual std::int64_t SyncAndGetElapsedNanos() = 0;
  virtual ~TimerNode() = default;

  TVM_FFI_DECLARE_OBJECT_INFO("runtime.TimerNode", TimerNode, ::tvm::ffi::Object);
};

}  // namespace bedplate::tvm_mirror

namespace {

namespace ffi = tvm::ffi;
namespace runtime = tvm::runtime;

const char *error_kind(bedplate_status status) {
  switch (status) {
    case BEDPLATE_ERROR_TYPE_MISMATCH:
      return "TypeError";
    case BEDPLATE_ERROR_OUT_OF_MEMORY:
      return "MemoryError";
    default:
      return "RuntimeError";
  }
}

void check(bedplate_status status) {
  if (status != BEDPLATE_OK) throw ffi::Error(error_kind(status), bedplate_last_error(), "");
}

/// The bytes from a C function whose last arguments are `buffer, capacity, needed`.
template <typename Call>
std::string copied_out(Call call) {
  std::size_t length = 0;
  check(call(nullptr, 0, &length));
  std::string bytes(length, '\0');
  check(call(bytes.data(), length, &length));
  return bytes;
}

// ---- The device

/// The chosen device's name, or null before one is chosen. The library never frees or changes the
/// text, and has one address per device, so names can be compared as pointers.
std::atomic<const char *> chosen_device{nullptr};

bedplate_metal_device_info find_device(const char *name) {
  bedplate_metal_device_info info{};
  info.struct_size = sizeof info;
  check(bedplate_metal_device_find(name, &info));
  return info;
}

const char *device_name() {
  const char *chosen = chosen_device.load();
  if (!chosen) chosen_device.compare_exchange_strong(chosen, find_device("auto").name);
  return chosen_device.load();
}

/// Whether the device interprets kernels to find their faults. Options may follow a name.
bool reports_faults(std::string_view device) {
  const std::string_view kind = device.substr(0, device.find(':'));
  return kind == "checked" || kind == "strict";
}

/// Waits for the queued work and gives its status. Python's signal handlers can end the wait.
///
/// It is no interrupt check, because an exiting Python ends a thread that asks for the GIL, which
/// must not happen inside the library.
bedplate_status wait_for(const bedplate_metal_stream *stream) {
  bedplate_metal_mark *made = nullptr;
  check(bedplate_metal_stream_mark(stream, &made));
  const std::unique_ptr<bedplate_metal_mark, void (*)(bedplate_metal_mark *)> mark(
      made, bedplate_metal_mark_free);
  bedplate_status status;
  while ((status = bedplate_metal_mark_wait(mark.get(), 50)) == BEDPLATE_ERROR_TIMEOUT) {
    if (TVMFFIEnvCheckSignals() != 0) throw ffi::EnvErrorAlreadySet();
  }
  return status;
}

void finish(const bedplate_metal_stream *stream) { check(wait_for(stream)); }

bedplate_metal_stream *new_stream() {
  bedplate_metal_stream *stream = nullptr;
  check(bedplate_metal_stream_create(&stream));
  return stream;
}

/// What `metal.GetProfileCounters` counts.
enum Event { kDispatch, kSync, kCopyToCpu, kCopyFromCpu, kCopyOnDevice, kEventCount };

class MetalDevice final : public runtime::DeviceAPI {
 public:
  /// Never destroyed: TVM frees tensors from exit handlers.
  static MetalDevice &instance() {
    static MetalDevice *const device = new MetalDevice;
    return *device;
  }

  /// Null stands for the calling thread's current stream, and failing that the shared one.
  bedplate_metal_stream *resolve(TVMStreamHandle stream) {
    if (!stream) stream = GetCurrentStream({kDLMetal, 0});
    return stream ? static_cast<bedplate_metal_stream *>(stream) : shared_stream_;
  }

  /// As in TVM's runtime, only the shared stream's counts can be read.
  void count(const bedplate_metal_stream *stream, Event event) {
    // Relaxed: no other data depends on it.
    if (stream == shared_stream_) counts_[event].fetch_add(1, std::memory_order_relaxed);
  }

  ffi::Map<ffi::String, std::int64_t> counters(int device_id) {
    SetDevice({kDLMetal, device_id});
    const auto of = [this](Event event) { return counts_[event].load(std::memory_order_relaxed); };
    return {
        {"dispatches", of(kDispatch)},
        {"syncs", of(kSync)},
        {"gpu_to_cpu", of(kCopyToCpu)},
        {"cpu_to_gpu", of(kCopyFromCpu)},
        {"gpu_to_gpu", of(kCopyOnDevice)},
        {"blits", of(kCopyFromCpu) + of(kCopyOnDevice)},
        // No work is held back for a flush, and freeing a buffer never waits.
        {"flushes", 0},
        {"free_syncs", 0},
    };
  }

  void reset_counters(int device_id) {
    SetDevice({kDLMetal, device_id});
    for (auto &each : counts_) each.store(0, std::memory_order_relaxed);
  }

  /// Leaves the shared stream as a new one: with no work, no failure to report and no counts.
  void reset() {
    wait_for(shared_stream_);
    reset_counters(0);
  }

  void SetDevice(DLDevice device) final {
    if (device.device_id != 0) {
      TVM_FFI_THROW(ValueError) << "there is no metal:" << device.device_id << "; use metal:0";
    }
  }

  void GetAttr(DLDevice device, runtime::DeviceAttrKind kind, ffi::Any *value) final {
    if (kind == runtime::kExist) {
      *value = static_cast<int>(device.device_id == 0);
      return;
    }
    SetDevice(device);
    const bedplate_metal_device_info info = find_device(device_name());
    const std::string threads = std::to_string(info.threads_per_group);
    switch (kind) {
      case runtime::kMaxThreadsPerBlock:
        *value = static_cast<std::int64_t>(info.threads_per_group);
        break;
      case runtime::kWarpSize:
        *value = static_cast<std::int64_t>(info.simd_width);
        break;
      case runtime::kMaxSharedMemoryPerBlock:
        *value = static_cast<std::int64_t>(info.threadgroup_bytes);
        break;
      case runtime::kMaxThreadDimensions:
        *value = "[" + threads + ", " + threads + ", " + threads + "]";
        break;
      case runtime::kDeviceName:
        *value = std::string("bedplate ") + info.name + ": " + info.description;
        break;
      case runtime::kDriverVersion:
        *value = std::string(bedplate_library_version());
        break;
      case runtime::kTotalGlobalMemory:
        *value = static_cast<std::int64_t>(info.memory_bytes);
        break;
      default:  // None, as from TVM's own Metal runtime.
        break;
    }
  }

  using DeviceAPI::AllocDataSpace;
  void *AllocDataSpace(DLDevice device, std::size_t bytes, std::size_t, DLDataType) final {
    SetDevice(device);
    bedplate_metal_buffer *buffer = nullptr;
    check(bedplate_metal_buffer_create(device_name(), bytes, &buffer));
    return buffer;
  }

  void FreeDataSpace(DLDevice, void *buffer) final {
    bedplate_metal_buffer_free(static_cast<bedplate_metal_buffer *>(buffer));
  }

  TVMStreamHandle CreateStream(DLDevice device) final {
    SetDevice(device);
    return new_stream();
  }

  void FreeStream(DLDevice device, TVMStreamHandle stream) final {
    if (!stream) return;
    if (GetCurrentStream(device) == stream) SetStream(device, nullptr);
    const bedplate_status status = bedplate_metal_stream_wait(resolve(stream), -1);
    bedplate_metal_stream_free(resolve(stream));
    check(status);
  }

  void StreamSync(DLDevice device, TVMStreamHandle stream) final {
    SetDevice(device);
    count(resolve(stream), kSync);
    finish(resolve(stream));
  }

  void SyncStreamFromTo(DLDevice, TVMStreamHandle from, TVMStreamHandle) final {
    finish(from ? resolve(from) : shared_stream_);
  }

 protected:
  using DeviceAPI::CopyDataFromTo;
  void CopyDataFromTo(const void *from, std::size_t from_offset, void *to, std::size_t to_offset,
                      std::size_t bytes, DLDevice from_device, DLDevice to_device, DLDataType,
                      TVMStreamHandle handle) final {
    bedplate_metal_stream *stream = resolve(handle);
    const auto *source = static_cast<const bedplate_metal_buffer *>(from);
    const auto *target = static_cast<const bedplate_metal_buffer *>(to);
    if (from_device.device_type == kDLMetal && to_device.device_type == kDLMetal) {
      check(bedplate_metal_stream_copy(stream, target, to_offset, source, from_offset, bytes));
      count(stream, kCopyOnDevice);
    } else if (from_device.device_type == kDLCPU) {
      const char *data = static_cast<const char *>(from) + from_offset;
      check(bedplate_metal_stream_write(stream, target, to_offset, data, bytes));
      count(stream, kCopyFromCpu);
    } else if (to_device.device_type == kDLCPU) {
      char *data = static_cast<char *>(to) + to_offset;
      finish(stream);
      check(bedplate_metal_stream_read(stream, source, from_offset, data, bytes));
      count(stream, kCopyToCpu);
    } else {
      TVM_FFI_THROW(ValueError) << "a Metal tensor can be copied only to or from Metal or the CPU";
    }
  }

 private:
  bedplate_metal_stream *const shared_stream_ = new_stream();
  std::atomic<std::int64_t> counts_[kEventCount] = {};
};

/// Times the work that the current stream is given between its start and its stop.
class MetalTimer final : public bedplate::tvm_mirror::TimerNode {
 public:
  explicit MetalTimer(DLDevice device) : device_(device) {}

  void Start() final { start_ = time_when_idle(); }
  void Stop() final { elapsed_ = time_when_idle() - start_; }
  std::int64_t SyncAndGetElapsedNanos() final { return elapsed_.count(); }

 private:
  std::chrono::steady_clock::time_point time_when_idle() const {
    MetalDevice::instance().StreamSync(device_, nullptr);
    return std::chrono::steady_clock::now();
  }

  DLDevice device_;
  std::chrono::steady_clock::time_point start_;
  std::chrono::nanoseconds elapsed_{0};
};

// ---- Modules

using ModuleHandle = std::shared_ptr<bedplate_metal_module>;
using KernelHandle = std::shared_ptr<bedplate_metal_kernel>;

/// Null if the module has no such kernel.
KernelHandle find_kernel(const ModuleHandle &module, const std::string &name, const char *device) {
  bedplate_metal_kernel *kernel = nullptr;
  check(bedplate_metal_kernel_find(module.get(), name.c_str(), device, &kernel));
  return KernelHandle(kernel, bedplate_metal_kernel_free);
}

bedplate_metal_argument to_argument(const ffi::AnyView &given, int index) {
  bedplate_metal_argument argument{};
  if (const auto integer = given.try_cast<std::int64_t>()) {
    argument.kind = BEDPLATE_METAL_ARGUMENT_INTEGER;
    argument.value.integer = *integer;
  } else if (const auto real = given.try_cast<double>()) {
    argument.kind = BEDPLATE_METAL_ARGUMENT_REAL;
    argument.value.real = *real;
  } else if (const auto pointer = given.try_cast<void *>()) {
    argument.kind = BEDPLATE_METAL_ARGUMENT_BUFFER;
    argument.value.buffer = static_cast<bedplate_metal_buffer *>(*pointer);
  } else {
    const DLTensor *tensor = given.try_cast<DLTensor *>().value_or(nullptr);
    if (!tensor || tensor->device.device_type != kDLMetal || tensor->byte_offset != 0) {
      TVM_FFI_THROW(TypeError) << "argument " << index << " of a Metal kernel must be a number, "
                               << "or a tensor on metal:0 that starts its buffer";
    }
    argument.kind = BEDPLATE_METAL_ARGUMENT_BUFFER;
    argument.value.buffer = static_cast<bedplate_metal_buffer *>(tensor->data);
  }
  return argument;
}

/// What TVM's host code calls to launch one kernel.
struct Launcher {
  ModuleHandle module;
  std::string name;
  const char *found_on;
  KernelHandle found;

  void operator()(ffi::PackedArgs given, ffi::Any *) const {
    const char *device = device_name();
    const KernelHandle kernel = device == found_on ? found : find_kernel(module, name, device);
    std::vector<bedplate_metal_argument> arguments;
    arguments.reserve(given.size());
    for (int i = 0; i < given.size(); ++i) arguments.push_back(to_argument(given[i], i));
    bedplate_metal_stream *stream = MetalDevice::instance().resolve(nullptr);
    check(bedplate_metal_stream_launch(stream, kernel.get(), arguments.data(), arguments.size()));
    MetalDevice::instance().count(stream, kDispatch);
    // Wait, so that a fault is raised by the call that caused it and not by some later copy.
    if (reports_faults(device)) finish(stream);
  }
};

class MetalModule final : public ffi::ModuleObj {
 public:
  MetalModule(bedplate_metal_module *module, ffi::String source)
      : module_(module, bedplate_metal_module_free), source_(std::move(source)) {}

  const char *kind() const final { return "metal"; }

  int GetPropertyMask() const final {
    return ffi::Module::kBinarySerializable | ffi::Module::kRunnable;
  }

  ffi::Optional<ffi::Function> GetFunction(const ffi::String &name) final {
    // The library refuses this name, as TVM's runtime once did. Now TVM finds no such function.
    if (name == "__tvm_main__") return std::nullopt;
    const char *device = device_name();
    KernelHandle kernel = find_kernel(module_, name, device);
    if (!kernel) return std::nullopt;
    return ffi::Function::FromPacked(Launcher{module_, name, device, std::move(kernel)});
  }

  ffi::Bytes SaveToBytes() const final {
    return copied_out([&](auto... out) {
      return bedplate_metal_module_to_bytes(module_.get(), BEDPLATE_METAL_LAYOUT_C, out...);
    });
  }

  void WriteToFile(const ffi::String &path, const ffi::String &format) const final {
    const char *stated = format.empty() ? nullptr : format.c_str();
    check(bedplate_metal_module_save(module_.get(), path.c_str(), stated));
  }

  ffi::String InspectSource(const ffi::String &format) const final {
    if (!format.empty() && format != "metal") return "";
    if (!source_.empty()) return source_;
    return copied_out([&](auto... out) {
      return bedplate_metal_module_source(module_.get(), format.c_str(), out...);
    });
  }

 private:
  ModuleHandle module_;
  /// What the code generator printed, before any callback compiled it.
  ffi::String source_;
};

ffi::Module module_from_bytes(std::string_view bytes, ffi::String source) {
  bedplate_metal_module *module = nullptr;
  check(bedplate_metal_module_from_bytes(bytes.data(), bytes.size(), &module));
  return ffi::Module(ffi::make_object<MetalModule>(module, std::move(source)));
}

ffi::Module module_from_file(ffi::String path, ffi::String format) {
  bedplate_metal_module *module = nullptr;
  check(bedplate_metal_module_load(path.c_str(), format.c_str(), &module));
  return ffi::Module(ffi::make_object<MetalModule>(module, ""));
}

/// The fields of runtime::FunctionInfoObj, whose header cannot be compiled from TVM's wheel.
struct FunctionInfo : ffi::Object {
  ffi::String name;
  ffi::Array<DLDataType> argument_types;
  ffi::Array<ffi::String> launch_tags;
  ffi::Array<std::int32_t> extra_tags;
};

/// Writes values as TVM serialises them.
struct Serialiser {
  std::string bytes;

  template <typename Plain>
  void put(const Plain &value) {
    bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
  }
  void put(const ffi::String &text) { put_sized(text); }
  void put(const ffi::Bytes &data) { put_sized(data); }

  void put(const ffi::ObjectRef &entry) {
    TVM_FFI_ICHECK_EQ(entry->GetTypeKey(), "runtime.FunctionInfo");
    const auto *info = static_cast<const FunctionInfo *>(entry.get());
    put(info->name);
    put(info->argument_types);
    put(info->launch_tags);
    put(info->extra_tags);
  }

  template <typename Item>
  void put(const ffi::Array<Item> &items) {
    put(std::uint64_t{items.size()});
    for (const Item item : items) put(item);
  }

  template <typename Value>
  void put(const ffi::Map<ffi::String, Value> &entries) {
    put(std::uint64_t{entries.size()});
    for (const auto [name, value] : entries) {
      put(name);
      put(value);
    }
  }

  template <typename Text>
  void put_sized(const Text &text) {
    put(std::uint64_t{text.size()});
    bytes.append(text.data(), text.size());
  }
};

/// What TVM's code generator calls. Going through bytes keeps every field as TVM would save it.
ffi::Module create_module(ffi::Map<ffi::String, ffi::Bytes> code, ffi::String format,
                          ffi::Map<ffi::String, ffi::ObjectRef> functions,
                          ffi::Map<ffi::String, ffi::String> sources) {
  Serialiser module;
  module.put(format);
  module.put(functions);
  module.put(code);
  return module_from_bytes(module.bytes, sources.Get("metal").value_or(""));
}

// ---- Registration

template <typename Callable>
void define(const char *name, Callable callable) {
  ffi::Function::SetGlobal(name, ffi::Function::FromTyped(callable), /*override=*/true);
}

void register_runtime() {
  define("device_api.metal", []() -> void * {
    return static_cast<runtime::DeviceAPI *>(&MetalDevice::instance());
  });
  define("ffi.Module.create.metal", create_module);
  define("ffi.Module.load_from_bytes.metal", [](ffi::Bytes bytes) {
    return module_from_bytes({bytes.data(), bytes.size()}, "");
  });
  define("ffi.Module.load_from_file.metal", module_from_file);
  define("ffi.Module.load_from_file.metallib", module_from_file);
  define("metal.ResetGlobalState", [] { MetalDevice::instance().reset(); });
  define("metal.GetProfileCounters", [](int id) { return MetalDevice::instance().counters(id); });
  define("metal.ResetProfileCounters", [](int id) { MetalDevice::instance().reset_counters(id); });
  define("runtime.timer.metal", [](DLDevice device) {
    return ffi::ObjectRef(ffi::make_object<MetalTimer>(device));
  });
}

bool is_installed() {
  const auto api = ffi::Function::GetGlobal("device_api.metal");
  return api && (*api)().cast<void *>() == static_cast<runtime::DeviceAPI *>(&MetalDevice::instance());
}

void install(ffi::String device) {
  const char *name = find_device(device.c_str()).name;
  if (!is_installed()) {
    // TVM keeps the first device API that it was given, whose tensors are not our buffers.
    if (ffi::Function::GetGlobal("device_api.metal")) {
      TVM_FFI_THROW(RuntimeError) << "this TVM has a Metal runtime of its own, which bedplate "
                                  << "cannot replace; use a build without USE_METAL";
    }
    register_runtime();
  }
  chosen_device.store(name);
}

}  // namespace

TVM_FFI_STATIC_INIT_BLOCK() {
  define("bedplate.metal.install", install);
  define("bedplate.metal.device", [] { return ffi::String(is_installed() ? device_name() : ""); });
#ifdef BEDPLATE_TVM_INSTALL_AT_START
  if (!ffi::Function::GetGlobal("device_api.metal")) register_runtime();
#endif
}
