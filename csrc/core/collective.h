// Loops and reductions that a whole team runs together.
//
// A team is one or more groups of lanes. Code outside these loops runs on every thread alike and may read
// shared scratch freely, but writes it only inside them: each has a barrier at both ends.
#pragma once

#include <type_traits>

#include "team.h"

namespace cfrec::CFREC_LEVEL {

constexpr float kInfinity = INFINITY;

template <class T>
CF_ANYWHERE constexpr T least(T a, T b) {
  return b < a ? b : a;
}
template <class T>
CF_ANYWHERE constexpr T most(T a, T b) {
  return a < b ? b : a;
}
template <class T>
CF_ANYWHERE constexpr T round_up(T count, T multiple) {
  return (count + multiple - 1) / multiple * multiple;
}
CF_ANYWHERE constexpr int whole_lanes(int count) { return round_up(count, kLanes); }

CF_INLINE bool is_finite(float x) { return x - x == 0.f; }
CF_INLINE Lanes magnitude(Lanes x) { return larger(x, -x); }
// first, first + 1, ... Exact, because histories are far shorter than 2²⁴.
CF_INLINE Lanes positions(int first) {
  return float(first) + per_lane([](int lane) CF_LAMBDA { return float(lane); });
}
// x in the lanes whose position, counted from `first`, is below `end`; `otherwise` in the rest.
CF_INLINE Lanes before(int first, int end, Lanes x, float otherwise = 0.f) {
  return positions(0) < float(end - first) ? x : splat(otherwise);
}

// Lanes r... of an array without padding, whose last number fills those past its end.
CF_INLINE Lanes read_up_to(const float* from, int r, int count) {
  if (r + kLanes <= count) return load(from + r);
  return per_lane([&](int lane) CF_LAMBDA { return from[least(r + lane, count - 1)]; });
}

// body(i) for i < count, one thread each.
template <class Body>
CF_INLINE void each(Team team, int count, Body body) {
  team.sync();
  CF_TEAM_LOOP
  for (int i = team.thread(); i < count; i += team.threads()) body(i);
  team.sync();
}
template <class Body>
CF_INLINE void once(Team team, Body body) {
  each(team, 1, [&](int) CF_LAMBDA { body(); });
}
// Sets a field of a task's Work, which the whole team may share, to a value that all threads have.
template <class T>
CF_INLINE void agree(Team team, T& field, std::type_identity_t<T> value) {
  team.sync();
  field = value;
  team.sync();
}
// body(i) for i < count, one group each.
template <class Body>
CF_INLINE void each_group(Team team, int count, Body body) {
  team.sync();
  CF_TEAM_LOOP
  for (int i = team.group(); i < count; i += team.groups()) body(i);
  team.sync();
}
// body(r) for r = 0, kLanes, ... below count: a group handles positions r to r + kLanes at once.
template <class Body>
CF_INLINE void each_lanes(Team team, int count, Body body) {
  team.sync();
  CF_TEAM_LOOP
  for (int r = team.group() * kLanes; r < count; r += team.groups() * kLanes) body(r);
  team.sync();
}

// Starts a CPU on reading an array that is needed a little later.
CF_INLINE void prefetch_all(const float* from, int count) {
  for (int i = 0; Team::kSerial && i < least(count, 1024); i += 16) prefetch(from + i);
}

CF_INLINE void fill(Team team, float* to, int count, float value) {
  each_lanes(team, count, [&](int r) CF_LAMBDA { store(to + r, splat(value)); });
}
CF_APART void copy(Team team, float* to, const float* from, int count) {
  each(team, count, [&](int i) CF_LAMBDA { to[i] = from[i]; });
}

// Shows every group's pair of numbers to all.
CF_INLINE const float* exchange(Team team, float first, float second) {
  float* shared = team.exchange();
  put_once(shared + 2 * team.group(), first);
  put_once(shared + 2 * team.group() + 1, second);
  team.sync();
  return shared;
}

// Σ of all lanes of term(r).
template <class Term>
CF_INLINE float sum(Team team, int count, Term term) {
  Lanes partial{};
  each_lanes(team, count, [&](int r) CF_LAMBDA { partial += term(r); });
  float total = lane_sum(partial);
  if (team.groups() > 1) {
    const float* all = exchange(team, total, 0.f);
    total = 0.f;
    CF_TEAM_LOOP
    for (int group = 0; group < team.groups(); ++group) total += all[2 * group];
  }
  return total;
}

struct Best {
  float value;
  int position;
};

// The largest lane of value(r), and the first position that has it.
template <class Value>
CF_INLINE Best arg_max(Team team, int count, Value value) {
  Lanes top = splat(-kInfinity), where{};
  each_lanes(team, count, [&](int r) CF_LAMBDA {
    const Lanes x = value(r);
    where = x > top ? positions(r) : where;
    top = x > top ? x : top;
  });
  float best = lane_max(top);
  float position = -lane_max(top == best ? -where : splat(-kInfinity));
  if (team.groups() > 1) {
    const float* all = exchange(team, best, position);
    CF_TEAM_LOOP
    for (int group = 0; group < team.groups(); ++group) {
      if (all[2 * group] > best || (all[2 * group] == best && all[2 * group + 1] < position)) {
        best = all[2 * group], position = all[2 * group + 1];
      }
    }
  }
  return {best, int(position)};
}

// For short vectors, which every group adds up for itself rather than wait at a barrier.
CF_INLINE float dot(const float* a, const float* b, int count) {
  Lanes partial{};
  for (int k = 0; k < count; k += kLanes) partial += before(k, count, load(a + k) * load(b + k));
  return lane_sum(partial);
}

}  // namespace cfrec::CFREC_LEVEL
