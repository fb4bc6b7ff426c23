// Parses lines of plain unsigned numbers, as in MovieLens's files. Anything else is refused, and DuckDB's
// job.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

namespace py = pybind11;

namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t powers[] = {1, 10, 100, 1'000, 10'000, 100'000, 1'000'000, 10'000'000, 100'000'000};
constexpr size_t padding = 16;

// Appends up to eight digits to `value`, all at once, and returns how many there were.
inline int take_digits(const char*& at, int64_t& value) {
  uint64_t bytes;
  std::memcpy(&bytes, at, 8);
  bytes ^= 0x3030303030303030;
  const int digits = std::countr_zero((bytes | (bytes + 0x7676767676767676)) & 0x8080808080808080) / 8;
  if (digits == 0) return 0;
  bytes <<= 64 - 8 * digits;
  bytes = (bytes * 2561 >> 8) & 0x00ff00ff00ff00ff;
  bytes = (bytes * 6553601 >> 16) & 0x0000ffff0000ffff;
  value = value * powers[digits] + int64_t(bytes * 42949672960001 >> 32);
  at += digits;
  return digits;
}

inline int take_whole(const char*& at, int64_t& value) {
  const int digits = take_digits(at, value);
  return digits < 8 ? digits : 8 + take_digits(at, value);
}

struct Column {
  enum { skipped, id, rating, time } role = skipped;
  void* cells = nullptr;
};

inline bool take_cell(const char*& at, char separator, Column column, size_t row) {
  if (column.role == Column::skipped) {
    while (*at != separator && *at != '\n' && *at != '\r' && *at != '"') ++at;
    return true;
  }
  const char first = *at;
  int64_t value = 0;
  const int digits = take_whole(at, value);
  if (column.role == Column::id) {
    static_cast<int32_t*>(column.cells)[row] = int32_t(value);
    return digits > 0 && value <= INT32_MAX && (first != '0' || digits == 1);  // 0412 is text
  }
  if (column.role == Column::time) {
    static_cast<int64_t*>(column.cells)[row] = value;
    return digits > 0;
  }
  if (digits == 0 || digits > 7) return false;
  const int decimals = *at == '.' ? take_digits(++at, value) : 0;
  static_cast<float*>(column.cells)[row] = float(double(value) / double(powers[decimals]));
  return true;
}

bool take_rows(const std::string& text, char separator, const std::vector<Column>& columns, size_t rows) {
  const char *at = text.data(), *end = at + text.size() - padding;
  for (size_t row = 0; row < rows; ++row) {
    for (const Column& column : columns) {
      if (!take_cell(at, separator, column, row)) return false;
      const bool last = &column == &columns.back();
      if (last && *at == '\r') ++at;
      if (*at++ != (last ? '\n' : separator)) return false;
    }
    if (at >= end) return row + 1 == rows;
  }
  return false;
}

std::string_view view(const py::buffer_info& text) {
  return {static_cast<char*>(text.ptr), size_t(text.size)};
}

size_t count_lines(py::buffer buffer) {
  const auto held = buffer.request();
  py::gil_scoped_release released;
  std::string_view text = view(held);
  size_t lines = !text.empty() && text.back() != '\n';
  for (; !text.empty(); text.remove_prefix(std::min<size_t>(240, text.size()))) {
    uint8_t found = 0;  // a narrow counter vectorises well
    for (char byte : text.substr(0, 240)) found += byte == '\n';
    lines += found;
  }
  return lines;
}

bool parse(py::buffer buffer, char separator, const std::vector<std::optional<py::array>>& outputs,
           size_t rows) {
  std::vector<Column> columns;
  for (auto output : outputs) {
    Column& column = columns.emplace_back();
    if (!output) continue;
    if (py::array_t<int32_t, py::array::c_style>::check_(*output)) column.role = Column::id;
    if (py::array_t<float, py::array::c_style>::check_(*output)) column.role = Column::rating;
    if (py::array_t<int64_t, py::array::c_style>::check_(*output)) column.role = Column::time;
    if (column.role == Column::skipped || size_t(output->size()) != rows)
      throw py::value_error("wrong output");
    column.cells = output->mutable_data();
  }
  const auto held = buffer.request();
  py::gil_scoped_release released;
  std::string padded;
  padded.reserve(held.size + padding);
  padded.append(view(held)).append(padding, '\n');
  return take_rows(padded, separator, columns, rows);
}

}  // namespace

PYBIND11_MODULE(_numbers, module) {
  module.def("count_lines", count_lines);
  module.def("parse", parse);
}
