// Function: scale
#include <metal_stdlib>
using namespace metal;
struct scale_args_t { float factor[2]; };
kernel void scale(device float* x [[buffer(0)]], constant scale_args_t& arg [[buffer(1)]],
                  uint i [[thread_position_in_threadgroup]]) {
  x[i] = x[i] * arg.factor[0];
}

// Function: number
#include <metal_stdlib>
using namespace metal;
kernel void number(device float* x [[buffer(0)]], uint i [[threadgroup_position_in_grid]]) {
  x[i] = x[i] + float(i);
}
