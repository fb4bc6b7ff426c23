// Parses lines of plain unsigned numbers, as in MovieLens's files. Anything else is refused, and DuckDB's
// job.
#include <Python.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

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

bool take_rows(std::string_view text, char separator, const std::vector<Column>& columns, size_t rows) {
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

// An object's memory, for as long as this lives.
struct Buffer : Py_buffer {
  Buffer() : Py_buffer{} {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }

  std::string_view text() const { return {static_cast<char*>(buf), size_t(len)}; }
};

PyObject* count_lines(PyObject*, PyObject* given) {
  Buffer held;
  if (PyObject_GetBuffer(given, &held, PyBUF_SIMPLE)) return nullptr;
  PyThreadState* state = PyEval_SaveThread();
  std::string_view text = held.text();
  size_t lines = !text.empty() && text.back() != '\n';
  for (; !text.empty(); text.remove_prefix(std::min<size_t>(240, text.size()))) {
    uint8_t found = 0;  // a narrow counter vectorises well
    for (char byte : text.substr(0, 240)) found += byte == '\n';
    lines += found;
  }
  PyEval_RestoreThread(state);
  return PyLong_FromSize_t(lines);
}

PyObject* parse(PyObject*, PyObject* given) {
  PyObject *source, *outputs;
  int separator;
  Py_ssize_t rows;
  Buffer held;
  if (!PyArg_ParseTuple(given, "OCO!n", &source, &separator, &PyList_Type, &outputs, &rows) ||
      PyObject_GetBuffer(source, &held, PyBUF_SIMPLE))
    return nullptr;
  std::vector<Column> columns(PyList_Size(outputs));
  std::vector<Buffer> arrays(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    PyObject* output = PyList_GetItem(outputs, i);
    if (output == Py_None) continue;
    Buffer& array = arrays[i];
    if (PyObject_GetBuffer(output, &array, PyBUF_CONTIG | PyBUF_FORMAT)) return nullptr;
    const std::string_view type = array.format;
    if (type == "i") columns[i].role = Column::id;
    if (type == "f") columns[i].role = Column::rating;
    if (type == "l" || type == "q") columns[i].role = Column::time;
    if (columns[i].role == Column::skipped || array.len != rows * array.itemsize)
      return PyErr_Format(PyExc_ValueError, "wrong output");
    columns[i].cells = array.buf;
  }
  const std::unique_ptr<char[]> padded(new (std::nothrow) char[held.len + padding]);
  if (!padded) return PyErr_NoMemory();
  PyThreadState* state = PyEval_SaveThread();
  std::fill_n(std::copy_n(held.text().data(), held.len, padded.get()), padding, '\n');
  const bool plain = take_rows({padded.get(), held.len + padding}, separator, columns, rows);
  PyEval_RestoreThread(state);
  return PyBool_FromLong(plain);
}

PyMethodDef functions[] = {{"count_lines", count_lines, METH_O}, {"parse", parse, METH_VARARGS}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "_numbers", nullptr, 0, functions};

}  // namespace

PyMODINIT_FUNC PyInit__numbers() { return PyModuleDef_Init(&module); }
