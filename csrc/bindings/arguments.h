// The named tensors and numbers of one kernel call. cfrec_fast/ops has checked them already.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cfrec {

// Abstract, so that the files compiled per SIMD level and by nvcc never see Python's headers.
class Arguments {
 public:
  // Null for an optional tensor that was left out.
  template <class T>
  T* pointer(const char* name) const {
    return static_cast<T*>(address(name));
  }
  // One dimension of a tensor, or one entry of a list of integers.
  virtual int64_t size(const char* name, int axis) const = 0;
  virtual int axes(const char* name) const = 0;
  virtual double number(const char* name) const = 0;

  // Memory from torch on the call's device, valid until the next request or the end of the call.
  virtual char* allocate(size_t bytes) = 0;
  // True once a signal handler has raised, as on Ctrl-C. Only for the calling thread.
  virtual bool interrupted() = 0;

 protected:
  ~Arguments() = default;
  virtual void* address(const char* name) const = 0;
};

using Entry = void (*)(Arguments&);

// Makes a kernel known to its module. Out of line, so that loading runs no instruction of a higher level.
bool enrol(const char* level, const char* kernel, Entry entry);

}  // namespace cfrec
