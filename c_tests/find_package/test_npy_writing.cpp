// Writing rows, through the C++ class and the C functions under it.
#include <bedplate/npy.hpp>
#include <cstdint>
#include <thread>
#include <vector>

#include "check.h"

using Ints = std::vector<std::int32_t>;

int main() {
  const auto writer = bedplate::NpyArray::create("written.npy", BEDPLATE_DTYPE_INT32, {3, 2});
  bedplate::NpyOptions options;
  options.concurrent_writes = true;
  const bedplate::NpyArray reader("written.npy", options);

  writer.scatter({0, -1, 0}, Ints{1, 2, 3, 4, 5, 6});
  CHECK(writer.append(Ints{7, 8}) == 3);
  writer.flush();
  CHECK(writer.info().shape[0] == 4 && reader.rows() == 3);
  reader.refresh();
  CHECK((reader.index_select<std::int32_t>({0, 1, 2, 3}) == Ints{5, 6, 0, 0, 3, 4, 7, 8}));

  const std::int64_t last = -1;
  const std::uint8_t second_column[] = {0, 0, 0, 0, 1, 1, 1, 1};
  writer.scatter(&last, 1, Ints{-1, -2}.data(), sizeof second_column, second_column);
  CHECK((reader.index_select<std::int32_t>({3}) == Ints{7, -2}));
  const std::int64_t twice[] = {1, -3};
  const std::uint8_t diagonal[] = {1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1};
  writer.scatter(twice, 2, Ints{5, -1, -1, 6}.data(), sizeof diagonal, diagonal);
  CHECK((reader.index_select<std::int32_t>({1}) == Ints{5, 6}));
  CHECK_THROWS(writer.scatter(&last, 1, second_column, 8, nullptr), BEDPLATE_ERROR_NULL_POINTER);

  CHECK_THROWS(writer.scatter({4}, Ints(2)), BEDPLATE_ERROR_INDEX_OUT_OF_RANGE);
  CHECK_THROWS(writer.append(Ints(3)), BEDPLATE_ERROR_INVALID_ARGUMENT);
  CHECK_THROWS(writer.append(std::vector<float>(2)), BEDPLATE_ERROR_TYPE_MISMATCH);
  CHECK_STATUS(bedplate_npy_append(reader.get(), 0, nullptr, 0, nullptr),
               BEDPLATE_ERROR_INVALID_ARGUMENT, "read-only");

  const auto small = bedplate::NpyArray::create("small.npy", BEDPLATE_DTYPE_INT8, {1});
  const auto view = small.astype(BEDPLATE_DTYPE_FLOAT32);
  small.scatter({0}, std::vector<std::int8_t>{3});
  small.append(std::vector<std::int8_t>{4});
  CHECK(view.rows() == 1 && view.index_select<float>({0})[0] == 3);
  CHECK_STATUS(bedplate_npy_flush(view.get()), BEDPLATE_ERROR_INVALID_ARGUMENT, "astype");

  options.writable = true;
  const bedplate::NpyArray second("written.npy", options);
  const auto append = [](const bedplate::NpyArray *array, std::int32_t mark) {
    for (std::int32_t step = 0; step < 50; ++step) {
      const Ints row{mark, step};
      const std::int64_t id = array->append(row);
      CHECK(array->rows() > id && array->index_select<std::int32_t>({id}) == row);
    }
  };
  std::thread threads[] = {std::thread(append, &writer, 1), std::thread(append, &writer, 2),
                           std::thread(append, &second, 3)};
  for (auto &thread : threads) thread.join();
  reader.refresh();
  CHECK((reader.shape() == std::vector<std::int64_t>{154, 2}));
}
