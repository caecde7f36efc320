/* Metal modules from C: storing, launching, streams, and what a careless caller may pass. */
#define _POSIX_C_SOURCE 200809L

#include <bedplate.h>

#include "check.h"

static const char source[] =
    "#include <metal_stdlib>\n"
    "using namespace metal;\n"
    "struct args_t { float amount[2]; };\n"
    "kernel void add(device float* x [[buffer(0)]], constant args_t& arg [[buffer(1)]],\n"
    "                uint i [[thread_position_in_threadgroup]]) {\n"
    "  x[i] = x[i] + arg.amount[0];\n"
    "}\n";
static const char *const types[] = {"handle", "float32"};
static const char *const tags[] = {"threadIdx.x"};
static const bedplate_metal_function table[] = {{"add", types, 2, tags, 1}};

static bedplate_metal_module *create(void) {
  bedplate_metal_module *module = NULL;
  CHECK_OK(bedplate_metal_module_create(source, strlen(source), table, 1, NULL, &module));
  return module;
}

static bedplate_metal_kernel *find_add(const char *device) {
  bedplate_metal_module *module = create();
  bedplate_metal_kernel *kernel = NULL;
  CHECK_OK(bedplate_metal_kernel_find(module, "add", device, &kernel));
  bedplate_metal_module_free(module);
  return kernel;
}

static void test_bytes_and_files(void) {
  bedplate_metal_module *module = create(), *read = NULL, *loaded = NULL;
  char bytes[1024];
  size_t length = 0;
  CHECK_STATUS(bedplate_metal_module_to_bytes(module, BEDPLATE_METAL_LAYOUT_B, bytes, 8, &length),
               BEDPLATE_ERROR_BUFFER_TOO_SMALL, "holds 8");
  CHECK(length <= sizeof bytes);
  CHECK_OK(bedplate_metal_module_to_bytes(module, BEDPLATE_METAL_LAYOUT_B, bytes, length, &length));
  CHECK_STATUS(bedplate_metal_module_from_bytes(bytes, length - 1, &read), BEDPLATE_ERROR_TRUNCATED,
               "not a whole Metal module");
  CHECK(read == NULL);
  CHECK_OK(bedplate_metal_module_from_bytes(bytes, length, &read));

  bedplate_metal_module_info info = {.struct_size = sizeof info};
  CHECK_OK(bedplate_metal_module_get_info(read, &info));
  CHECK(info.layout == BEDPLATE_METAL_LAYOUT_B && strcmp(info.format, "metal") == 0);
  CHECK(info.function_count == 1 && strcmp(info.functions[0].argument_types[1], "float32") == 0);

  CHECK_OK(bedplate_metal_module_save(module, "add.metal", NULL));
  CHECK_OK(bedplate_metal_module_load("add.metal", NULL, &loaded));
  CHECK_OK(bedplate_metal_module_source(loaded, NULL, bytes, sizeof bytes, &length));
  CHECK(length == strlen(source) && memcmp(bytes, source, length) == 0);

  bedplate_metal_kernel *missing = (bedplate_metal_kernel *)bytes;
  CHECK_OK(bedplate_metal_kernel_find(loaded, "sub", "checked", &missing));
  CHECK(missing == NULL);
  bedplate_metal_module_free(loaded);
  bedplate_metal_module_free(read);
  bedplate_metal_module_free(module);
}

static void test_launches(const char *device) {
  bedplate_metal_kernel *kernel = find_add(device);
  CHECK(bedplate_metal_kernel_buffer_dtype(kernel, 0) == BEDPLATE_DTYPE_FLOAT32);
  float values[2] = {1, 2};
  bedplate_metal_argument arguments[] = {
      {BEDPLATE_METAL_ARGUMENT_MEMORY, {.memory = values}, sizeof values},
      {BEDPLATE_METAL_ARGUMENT_REAL, {.real = 0.5}, 0},
      {BEDPLATE_METAL_ARGUMENT_INTEGER, {.integer = 2}, 0},
  };
  CHECK_OK(bedplate_metal_kernel_launch(kernel, arguments, 3));
  CHECK(values[0] == 1.5f && values[1] == 2.5f);

  bedplate_metal_stream *stream = NULL;
  bedplate_metal_buffer *buffer = NULL;
  CHECK_OK(bedplate_metal_stream_create(&stream));
  CHECK_OK(bedplate_metal_buffer_create(device, sizeof values, &buffer));
  CHECK(bedplate_metal_buffer_length(buffer) == sizeof values);
  CHECK((uintptr_t)bedplate_metal_buffer_data(buffer) % 64 == 0);
  arguments[0].kind = BEDPLATE_METAL_ARGUMENT_BUFFER;
  arguments[0].value.buffer = buffer;
  CHECK_OK(bedplate_metal_stream_write(stream, buffer, 0, values, sizeof values));
  CHECK_OK(bedplate_metal_stream_launch(stream, kernel, arguments, 3));
  bedplate_metal_kernel_free(kernel);
  bedplate_metal_mark *mark = NULL;
  CHECK_OK(bedplate_metal_stream_mark(stream, &mark));
  CHECK_OK(bedplate_metal_mark_wait(mark, -1));
  CHECK(((const float *)bedplate_metal_buffer_data(buffer))[0] == 2);
  bedplate_metal_mark_free(mark);
  CHECK_OK(bedplate_metal_stream_read(stream, buffer, 0, values, sizeof values));
  CHECK(values[0] == 2 && values[1] == 3);
  bedplate_metal_buffer_free(buffer);
  bedplate_metal_stream_free(stream);
}

/* AddressSanitizer reports a memcpy of these, even where libc's would get them right. */
static void test_a_write_or_read_may_overlap_its_buffer(void) {
  enum { LENGTH = 4000 };
  bedplate_metal_stream *stream = NULL;
  bedplate_metal_buffer *buffer = NULL;
  CHECK_OK(bedplate_metal_stream_create(&stream));
  CHECK_OK(bedplate_metal_buffer_create("checked", LENGTH + 2, &buffer));
  unsigned char *bytes = bedplate_metal_buffer_data(buffer);
  for (size_t i = 0; i < LENGTH; ++i) bytes[i] = (unsigned char)i;
  CHECK_OK(bedplate_metal_stream_write(stream, buffer, 1, bytes, LENGTH));
  CHECK_OK(bedplate_metal_stream_read(stream, buffer, 1, bytes + 2, LENGTH));
  for (size_t i = 0; i < LENGTH; ++i) CHECK(bytes[i + 2] == (unsigned char)i);
  bedplate_metal_buffer_free(buffer);
  bedplate_metal_stream_free(stream);
}

static void test_bad_arguments(void) {
  bedplate_metal_kernel *kernel = find_add("checked");
  bedplate_metal_argument arguments[3];
  memset(arguments, 0, sizeof arguments);
  CHECK_STATUS(bedplate_metal_kernel_launch(kernel, arguments, 3), BEDPLATE_ERROR_INVALID_ARGUMENT,
               "argument 0: its kind is 0");
  arguments[0].kind = BEDPLATE_METAL_ARGUMENT_BUFFER;
  CHECK_STATUS(bedplate_metal_kernel_launch(kernel, arguments, 3), BEDPLATE_ERROR_NULL_POINTER,
               "argument 0: its buffer is null");
  arguments[0].kind = BEDPLATE_METAL_ARGUMENT_MEMORY;
  arguments[0].length = 4;
  CHECK_STATUS(bedplate_metal_kernel_launch(kernel, arguments, 3), BEDPLATE_ERROR_NULL_POINTER,
               "argument 0: its memory is null");
  CHECK_STATUS(bedplate_metal_kernel_launch(kernel, NULL, 3), BEDPLATE_ERROR_NULL_POINTER, "argum");
  CHECK_STATUS(bedplate_metal_kernel_launch(kernel, arguments, (size_t)-1),
               BEDPLATE_ERROR_LIMIT_EXCEEDED, "count");
  CHECK_STATUS(bedplate_metal_kernel_launch(NULL, NULL, 0), BEDPLATE_ERROR_NULL_POINTER, "kernel");
  CHECK_STATUS(bedplate_metal_stream_wait(NULL, 0), BEDPLATE_ERROR_NULL_POINTER, "stream");
  CHECK_STATUS(bedplate_metal_mark_wait(NULL, 0), BEDPLATE_ERROR_NULL_POINTER, "mark");
  CHECK_STATUS(bedplate_metal_module_prepare(NULL, NULL), BEDPLATE_ERROR_NULL_POINTER, "module");
  CHECK_STATUS(bedplate_metal_device_find("checked", NULL), BEDPLATE_ERROR_NULL_POINTER, "info");
  CHECK(bedplate_metal_buffer_data(NULL) == NULL && bedplate_metal_library_count(NULL) == 0);
  bedplate_metal_module_free(NULL);
  bedplate_metal_library_free(NULL);
  bedplate_metal_kernel_free(kernel);
}

static void test_a_huge_table_is_refused_before_it_is_read(void) {
  static const char *types[1024];
  static bedplate_metal_function functions[2049];
  for (size_t i = 0; i < 2049; ++i) {
    functions[i].argument_types = types;
    functions[i].argument_count = 1024;
  }
  bedplate_metal_module *module = NULL;
  CHECK_STATUS(bedplate_metal_module_create("", 0, functions, 2049, NULL, &module),
               BEDPLATE_ERROR_LIMIT_EXCEEDED, "more than 2097152 arguments and tags");
}

int main(void) {
  CHECK(setenv("BEDPLATE_CACHE_DIR", "cache", 1) == 0);
  test_bytes_and_files();
  test_launches("checked");
  test_launches("native");
  test_a_write_or_read_may_overlap_its_buffer();
  test_bad_arguments();
  test_a_huge_table_is_refused_before_it_is_read();
  return 0;
}
