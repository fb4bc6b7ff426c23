// A sample of the rows, in which each stands with its item's `chance`, and the leverage of all rows from that
// of the sample. A row's place in the data decides whether it is in, so no list of them has to be kept.
#pragma once

#include "core/task.h"

namespace cfrec::CFREC_LEVEL {

// A thread for each user.
struct SampleKernel {
  static constexpr Occupancy kOccupancy{.teams = 12, .groups = 1};
  static constexpr int kUsers = 32;

  const int32_t* items;
  const int64_t *begin, *length;
  const float* chance;
  int64_t users;

  explicit SampleKernel(const Arguments& args)
      : items(args.pointer<int32_t>("items")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        chance(args.pointer<float>("chance")),
        users(args.size("length", 0)) {}

  Queue queue(const Arguments&) const { return {(users + kUsers - 1) / kUsers}; }
  CF_ANYWHERE int plan(Scratch&, int) const { return 0; }

  template <class Body>
  CF_INLINE void each_user(Team team, int64_t task, Body body) const {
    each(team, least<int64_t>(kUsers, users - task * kUsers), [&](int i) CF_LAMBDA {
      const int64_t user = task * kUsers + i;
      body(user, begin[user], begin[user] + length[user]);
    });
  }

  // Multiples of the golden ratio spread evenly from 0 to 1.
  CF_INLINE bool is_in(int64_t row) const {
    return int32_t(uint32_t(row) * 0x9e3779b1 >> 8) * 0x1p-24f < chance[items[row]];
  }
};

// Counts each user's rows in the sample. With `start`, copies that many of them there.
struct SampleRows : SampleKernel {
  const int64_t* start;
  int64_t* count;
  int32_t* sampled;

  explicit SampleRows(const Arguments& args)
      : SampleKernel(args),
        start(args.pointer<int64_t>("start")),
        count(args.pointer<int64_t>("count")),
        sampled(args.pointer<int32_t>("sampled")) {}

  CF_FUNCTION void run(Team team, int, int64_t task) const {
    each_user(team, task, [&](int64_t user, int64_t row, int64_t end) CF_LAMBDA {
      int64_t found = 0;
      if (start) {
        int32_t* to = sampled + start[user];
        for (const int64_t wanted = count[user]; row < end && found < wanted; ++row)
          to[found] = items[row], found += is_in(row);
      } else {
        for (; row < end; ++row) found += is_in(row);
        count[user] = found;
      }
    });
  }
};

// leverage[start...] = the `known` one for rows in the sample, and of_user · of_item for the others.
struct SpreadLeverage : SampleKernel {
  const int64_t *start, *known_begin;
  const float *known, *of_user, *of_item;
  float* leverage;
  int64_t last_known;

  explicit SpreadLeverage(const Arguments& args)
      : SampleKernel(args),
        start(args.pointer<int64_t>("start")),
        known_begin(args.pointer<int64_t>("known_begin")),
        known(args.pointer<float>("known")),
        of_user(args.pointer<float>("of_user")),
        of_item(args.pointer<float>("of_item")),
        leverage(args.pointer<float>("leverage")),
        last_known(args.size("known", 0) - 1) {}

  CF_FUNCTION void run(Team team, int, int64_t task) const {
    each_user(team, task, [&](int64_t user, int64_t row, int64_t end) CF_LAMBDA {
      const float own = of_user[user];
      float* to = leverage + start[user];
      for (int64_t next = known_begin[user]; row < end; ++row) {
        const float either[2] = {own * of_item[items[row]], known[least(next, last_known)]};  // no branch
        const bool is_known = is_in(row);
        *to++ = either[is_known], next += is_known;
      }
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
