// An item-item model, score = x·W, and a batch of its users. Every sum runs in the order of the history,
// so that all ways to a score give the same bits.
#pragma once

#include "core/task.h"

namespace cfrec::CFREC_LEVEL {

// How many of the ascending numbers are below `value`.
CF_INLINE int count_below(const int32_t* numbers, int count, int value) {
  int first = 0;
  for (; count > 1; count -= count / 2) first += numbers[first + count / 2] < value ? count / 2 : 0;
  return first + (count > 0 && numbers[first] < value);
}

struct Ascending {
  const int32_t* at;
  int count;

  // −1 if it is missing.
  CF_INLINE int place_of(int value) const {
    const int place = count_below(at, count, value);
    return place < count && at[place] == value ? place : -1;
  }
};

struct ItemModel {
  const float* weights;
  const int64_t* offsets;  // null for a dense W
  const int32_t* neighbours;
  const float* diagonal;  // of EASE's P, if the model is to be fitted again after a removal
  int items, longest_row;
  bool binary;
  const int64_t *begin, *length;
  const int32_t* had;
  const float* values;

  explicit ItemModel(const Arguments& args)
      : weights(args.pointer<float>("weights")),
        offsets(args.pointer<int64_t>("offsets")),
        neighbours(args.pointer<int32_t>("neighbours")),
        diagonal(args.pointer<float>("diagonal")),
        items(args.number("n_items")),
        longest_row(args.number("longest_row")),
        binary(args.number("binary")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        had(args.pointer<int32_t>("had")),
        values(args.pointer<float>("values")) {}

  CF_INLINE Ascending history(int64_t user) const { return {had + begin[user], int(length[user])}; }
  // NaN stands for an item that was given without its rating.
  CF_INLINE float input(int64_t row) const { return binary ? float(!(values[row] <= 0.f)) : values[row]; }
  CF_INLINE void read_inputs(Team team, int64_t user, float* x) const {
    fill(team, x, length[user], 0.f);
    each(team, length[user], [&](int h) CF_LAMBDA { x[h] = input(begin[user] + h); });
  }

  CF_INLINE Ascending neighbours_of(int item) const {
    const int64_t count = least<int64_t>(offsets[item + 1] - offsets[item], longest_row);
    return {neighbours + offsets[item], int(most<int64_t>(count, 0))};
  }

  CF_INLINE float weight(int from, int to) const {
    if (!offsets) return weights[int64_t(from) * items + to];
    const int place = neighbours_of(from).place_of(to);
    return place < 0 ? 0.f : weights[offsets[from] + place];
  }

  // Of a dense W. Past the last column, it repeats.
  CF_INLINE Lanes row_lanes(int from, int first) const {
    const float* row = weights + int64_t(from) * items;
    if (first + kLanes <= items) return load(row + first);
    return per_lane([&](int lane) CF_LAMBDA { return row[least(first + lane, items - 1)]; });
  }
};

// EASE fitted again after a user's row changes from x to x'. That changes XᵀX by rank two. With the
// residuals e = x − x·W and e' = x' − x'·W of the old model and d its diagonal, P·x = d∘e and P·x' = d∘e'.
struct RankTwo {
  float both_new, mixed, both_old;

  // From xᵀPx, x'ᵀPx and x'ᵀPx'.
  CF_INLINE static RankTwo of(float old_old, float new_old, float new_new) {
    const float scale = 1.f / ((1.f + new_new) * (1.f - old_old) + new_old * new_old);
    return {(1.f - old_old) * scale, new_old * scale, -(1.f + new_new) * scale};
  }

  // x' less its score in the new model.
  template <class Number>
  CF_INLINE Number residual(Number before, Number after, Number d) const {
    const Number lifted = both_new * after + mixed * before;
    return lifted / (1.f - d * (lifted * after + (mixed * after + both_old * before) * before));
  }
};

// Σ term(h) over a history.
template <class Term>
CF_INLINE float sum_each(Team team, int count, Term term) {
  return sum(team, count, [&](int r) CF_LAMBDA {
    return per_lane([&](int lane) CF_LAMBDA { return r + lane < count ? term(r + lane) : 0.f; });
  });
}

}  // namespace cfrec::CFREC_LEVEL
