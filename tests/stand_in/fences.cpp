// Each scratch array starts its task as NaNs, or as −1, and is followed by a fence that must stay untouched.
#include <algorithm>
#include <cstring>
#include <unordered_set>
#include <utility>
#include <vector>

#include "device.h"

namespace stand_in {
namespace {

// A NaN too, but not the one that a kernel would copy from an array that nobody wrote.
constexpr uint32_t kPattern[kFence / 4] = {0xfff5a5a5, 0xfff5a5a5, 0xfff5a5a5, 0xfff5a5a5};

std::unordered_set<const char*> fences;
Span slab;
std::vector<Span> slabs;

}  // namespace

void put_fence(char* array, size_t bytes) {
  if (!fences.insert(array + bytes).second) return;
  const Span span{array, array + bytes + kFence};
  if (!device.shared.holds(span)) {
    if (!device.scratch.holds(span)) fault("a scratch array lies outside the launch's memory");
    slab = slab.begin ? Span{std::min(slab.begin, span.begin), std::max(slab.end, span.end)} : span;
  }
  std::memset(array, 0xff, bytes);
  std::memcpy(array + bytes, kPattern, kFence);
}

void check_fences() {
  for (const char* fence : fences) {
    if (std::memcmp(fence, kPattern, kFence)) fault("a write went past the end of a scratch array");
  }
  fences.clear();
}

bool claim_slab() {
  fences.clear();
  const Span own = std::exchange(slab, {});
  if (!own.begin) return true;
  const bool free = std::ranges::all_of(
      slabs, [&](Span other) { return other.end <= own.begin || own.end <= other.begin; });
  slabs.push_back(own);
  return free;
}

void release_slabs() { slabs.clear(); }

}  // namespace stand_in
