// What every search reads about its users, and where it puts their answers.
#pragma once

#include "core/task.h"

namespace cfrec::CFREC_LEVEL {

struct Answers {
  const uint8_t* removable;  // by interaction; null means all
  const int64_t* room;       // where each user's part of `removed` starts
  int32_t* removed;          // positions in the history
  int32_t *size, *slot;      // the slot is the replacement's place among the items given
  float* lead;
  int8_t* status;
  int max_size;

  explicit Answers(const Arguments& args)
      : removable(args.pointer<uint8_t>("removable")),
        room(args.pointer<int64_t>("room")),
        removed(args.pointer<int32_t>("removed")),
        size(args.pointer<int32_t>("size")),
        slot(args.pointer<int32_t>("slot")),
        lead(args.pointer<float>("lead")),
        status(args.pointer<int8_t>("status")),
        max_size(args.number("max_size")) {}

  // The whole history is never removed.
  CF_ANYWHERE int size_limit(int length) const { return most(0, least(max_size, length - 1)); }

  // open[j] ← 1 for the interactions that may be named, else 0.
  CF_INLINE void mark_removable(Team team, float* open, int64_t begin, int length) const {
    each_lanes(team, length, [&](int j) CF_LAMBDA { store(open + j, before(j, length, splat(1.f))); });
    if (removable) each(team, length, [&](int j) CF_LAMBDA { open[j] = removable[begin + j]; });
  }

  CF_INLINE void put(Team team, int64_t user, Status outcome, const int32_t* set = nullptr, int count = 0,
                     int replacement = 0, float margin = NAN) const {
    each(team, count, [&](int i) CF_LAMBDA { removed[room[user] + i] = set[i]; });
    once(team, [&]() CF_LAMBDA {
      status[user] = outcome, size[user] = count, slot[user] = replacement, lead[user] = margin;
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
