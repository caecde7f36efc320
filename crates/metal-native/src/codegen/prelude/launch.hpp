// The entry point and its loops. `Launch` and the signature are mirrored in pipeline.rs.

struct Extent {
    u32 x, y, z;
};

struct Launch {
    char *buffers[32];
    Extent groups, threads, chunks;
};

// Counts through a box, x first.
#define ADVANCE(x, y, z, width, height) (++x != (width) || (x = 0, ++y != (height)) || (y = 0, ++z))
INLINE Extent position_of(u64 index, Extent size) {
    if (index < size.x) return {u32(index), 0, 0};
    return {u32(index % size.x), u32(index / size.x % size.y), u32(index / size.x / size.y)};
}

// Also for the missing threads of the last SIMD group.
template <class T> NOINLINE void fill_for_threads(const Launch *launch, char *array, T value) {
    const u32 count = (launch->threads.x * launch->threads.y * launch->threads.z + 31) & ~31u;
    for (u32 thread = 0; thread < count; thread += 8) write(array + thread * sizeof value, splat(value));
}

#define PARAMETERS                                                                                  \
    const Launch *launch, u64 first, u64 end, char *__restrict shared, char *__restrict frames,     \
        char *__restrict matrices
#define ARGUMENTS launch, first, end, shared, frames, matrices
#define KERNEL extern "C" __attribute__((visibility("default"))) void bedplate_kernel(PARAMETERS)

#define FOR_EACH_GROUP                                                                              \
    const Extent groups = launch->groups, threads = launch->threads, chunks = launch->chunks;       \
    const u32 chunk_count = chunks.x * chunks.y * chunks.z;                                         \
    for (Extent group = position_of(first, groups); first != end;                                   \
         ++first, ADVANCE(group.x, group.y, group.z, groups.x, groups.y))

// A bundle is a box of X by Y by Z chunks that a region runs side by side. Most have one chunk.
#define FOR_EACH_BUNDLE(X, Y, Z)                                                                        \
    for (u32 bundle = 0, bundle_x = 0, bundle_y = 0, bundle_z = 0; bundle != chunk_count / (X * Y * Z); \
         ++bundle, ADVANCE(bundle_x, bundle_y, bundle_z, chunks.x / X, chunks.y / Y))

#define CHUNK(n, X, Y, Z, stride)                                                                   \
    const u32 chunk_x_##n = bundle_x * X + n % X, chunk_y_##n = bundle_y * Y + n / X % Y,           \
              chunk_z_##n = bundle_z * Z + n / X / Y;                                               \
    const u32 chunk_##n =                                                                           \
        X * Y * Z == 1 ? bundle : chunk_x_##n + chunks.x * (chunk_y_##n + chunks.y * chunk_z_##n);  \
    char *const frame_##n = frames + chunk_##n * u64(stride);

} // namespace
