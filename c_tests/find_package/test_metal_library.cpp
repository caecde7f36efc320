// Metal libraries through the C++ wrapper, which makes each of their C calls.
#include <bedplate/metal.hpp>

#include "check.h"

namespace metal = bedplate::metal;

namespace {

const char *const source = R"(#include <metal_stdlib>
constant float bias [[function_constant(0)]];
kernel void scale(device const float* x, device float* y, constant float& factor,
                  threadgroup float* staged, uint i [[thread_position_in_grid]],
                  uint t [[thread_index_in_threadgroup]]) {
  staged[t] = x[i] * factor;
  y[i] = SIGN staged[t] + bias;
})";

void test_launching() {
  const metal::Library library(source, {"SIGN=-"});
  const metal::LibraryKernel scale = library.kernel("scale", {"bias=0.5"}, "checked");
  const float x[] = {1, 2, 3};
  std::vector<float> y(3);
  scale({x, y, metal::Slot::of(2.0f)}, 3, 2, {16});  // 3 threads in groups of 2
  CHECK((y == std::vector<float>{-1.5f, -3.5f, -5.5f}));
  CHECK(library.kernel_names() == std::vector<std::string>{"scale"});
  library.check();
  library.compile_all({"bias=2"});
  CHECK_THROWS(library.compile_all({}, {"absent"}), BEDPLATE_ERROR_NOT_FOUND);
  CHECK_THROWS(scale({x, y, metal::Slot::of(2.0f)}, 3, 2, {4}), BEDPLATE_ERROR_KERNEL_FAULT);
  CHECK_THROWS(scale({y, x, metal::Slot::of(2.0f)}, 3, 2, {16}), BEDPLATE_ERROR_INVALID_ARGUMENT);
  CHECK_THROWS(scale({x, y}, 3, 2, {16}), BEDPLATE_ERROR_TYPE_MISMATCH);

  const metal::Stream stream;
  const metal::Buffer out(sizeof x, "checked");
  stream.launch(scale, {x, {out, 4}, metal::Slot::of(1.0f)}, {2, 1}, 2, {16});
  stream.read(out, 0, y.data(), out.bytes());
  CHECK((y == std::vector<float>{0, -0.5f, -1.5f}));
}

}  // namespace

int main() {
  CHECK(setenv("BEDPLATE_CACHE_DIR", "cache", 1) == 0);
  CHECK_THROWS(metal::Library::load("missing.metal"), BEDPLATE_ERROR_NOT_FOUND);
  test_launching();
}
