// The Gauss-Newton system over all of a model's parameters, A = JᵀJ + penalties, and the vectors it acts on.
//
// A vector lists each entity's [linear | embedded], users first, and then a network's dense parameters:
//
//   head   W[embedded][first] for the users and again for the items, bias[first], scale[linear]
//   tail   for each later layer W[in][out] and bias[out]; the output weights; the output bias and 3 unused
//
// Right-hand sides lie across the lanes, kWidth to a panel, and never mix. Every sum has a
// fixed order, so a solution depends neither on the number of threads nor on its neighbours.
#pragma once

#include "core/network.h"

namespace cfrec::CFREC_LEVEL {

constexpr int kWidth = most(kLanes, 16);

// One group's lanes of the rows of a panel.
struct Strip {
  float* data;

  CF_INLINE Lanes operator[](int64_t row) const { return load(data + row * kWidth); }
  CF_INLINE void put(int64_t row, Lanes x) const { store(data + row * kWidth, x); }
  CF_INLINE Strip from(int64_t row) const { return {data + row * kWidth}; }
  CF_INLINE auto rows() const {
    return [from = data](int row) CF_LAMBDA { return Single::read(from + int64_t(row) * kWidth); };
  }
  // Σₖ weights[k] · row k
  CF_INLINE Lanes weighted(const float* weights, int count) const {
    return combine<Single>(weights, count, rows()).at[0];
  }
  // Σ of `count` rows that lie `step` apart.
  CF_INLINE Lanes total(int64_t count, int64_t step = 1) const {
    Lanes sum{};
    CF_UNROLL_4
    for (int64_t i = 0; i < count; ++i) sum += (*this)[i * step];
    return sum;
  }
};

struct Place {
  int64_t panel;
  int column;
};

// A tensor [panels][rows][kWidth].
struct Panels {
  float* data;
  int64_t rows;

  Panels(const Arguments& args, const char* name)
      : data(args.pointer<float>(name)), rows(args.size(name, 1)) {}
  CF_INLINE Strip operator[](Place at) const { return {data + at.panel * rows * kWidth + at.column}; }
};

// Runs pass(place, unit) for each unit of each panel. A group does a unit alone, so nothing waits.
template <class Pass>
struct EachUnit {
  static constexpr Occupancy kOccupancy{.teams = 24, .groups = 1};

  Pass pass;
  int64_t units;

  CF_ANYWHERE int plan(Scratch&, int) const { return 0; }

  CF_FUNCTION void run(Team, int, int64_t index) const {
    for (int column = 0; column < kWidth; column += kLanes) pass(Place{index / units, column}, index % units);
  }
};

// Sums too long for one group, such as over all users. Each group takes a fixed share of the terms.
struct LongSums {
  Team team;
  Strip shares;

  // put(k, sum k) for k < width, where add(begin, end, out) leaves in `out` the sums of those terms.
  template <class Add, class Put>
  CF_INLINE void operator()(int64_t terms, int width, Add add, Put put) const {
    const int groups = team.groups();
    each_group(team, groups, [&](int group) CF_LAMBDA {
      add(terms * group / groups, terms * (group + 1) / groups, shares.from(group * width));
    });
    each_group(team, width, [&](int k) CF_LAMBDA { put(k, shares.from(k).total(groups, width)); });
  }

  // One sum, where add(begin, end) returns that of those terms. One group calls put(sum).
  template <class Add, class Put>
  CF_INLINE void one(int64_t terms, Add add, Put put) const {
    (*this)(
        terms, 1, [&](int64_t begin, int64_t end, Strip out) CF_LAMBDA { out.put(0, add(begin, end)); },
        [&](int, Lanes total) CF_LAMBDA { put(total); });
  }
};

// Runs pass(long sums, place, unit), with several groups for each unit.
template <class Pass>
struct EachUnitTogether {
  static constexpr Occupancy kOccupancy = Pass::kOccupancy;

  Pass pass;
  int64_t units;

  CF_ANYWHERE Strip plan(Scratch& scratch, int) const {
    return Strip{scratch.take(scratch.groups() * (pass.size + pass.first + 1) * kWidth)};
  }

  CF_FUNCTION void run(Team team, Strip shares, int64_t index) const {
    for (int column = 0; column < kWidth; column += kLanes)
      pass(LongSums{team, shares}, Place{index / units, column}, index % units);
  }
};

// A pass that states its occupancy gets a team; any other gets one group.
template <class Runner, class Pass>
void each_unit(Runner& run, const Pass& pass, int64_t units) {
  if constexpr (requires { Pass::kOccupancy; }) {
    run(EachUnitTogether<Pass>{pass, units}, Queue{units * pass.panels});
  } else {
    run(EachUnit<Pass>{pass, units}, Queue{units * pass.panels});
  }
}

struct FullSystem {
  static constexpr int kTile = 8;  // entities to a unit

  Network network;
  const float* vectors;   // [entities][size]
  const float* partners;  // [entities][linear]: what the other side's linear part is multiplied with
  const float *lifts, *lifts_transposed, *scale;  // [side][first][embedded] and [side][embedded][first]
  const float *activations, *deltas;              // [rows][units]; a delta is ∂score/∂(pre-activation)
  const int64_t* offsets;                         // each entity's stretch of `members` and `others`
  const int32_t *members, *others;                // its rows and their other entity; the users' are in order
  const int32_t* row_users;
  Panels direction, image;  // image = A·direction
  Panels tangents;          // J·direction
  Panels heads;             // [entities][first | linear], on the way to the rows and then on the way back
  Panels tails;             // [chunks][tail]: each chunk of rows' share of the image
  Panels partial;           // [tiles]: each unit's share of a dot product
  int64_t panels, entities, users, rows, chunk_rows, chunks, tiles;
  int first, size, linear, embedded, dense, head, tail;
  float penalty, dense_penalty;

  explicit FullSystem(const Arguments& args)
      : network(args),
        vectors(args.pointer<float>("vectors")),
        partners(args.pointer<float>("partners")),
        lifts(args.pointer<float>("lifts")),
        lifts_transposed(args.pointer<float>("lifts_transposed")),
        scale(args.pointer<float>("scale")),
        activations(args.pointer<float>("activations")),
        deltas(args.pointer<float>("deltas")),
        offsets(args.pointer<int64_t>("offsets")),
        members(args.pointer<int32_t>("members")),
        others(args.pointer<int32_t>("others")),
        row_users(args.pointer<int32_t>("row_users")),
        direction(args, "direction"),
        image(args, "image"),
        tangents(args, "tangents"),
        heads(args, "heads"),
        tails(args, "tails"),
        partial(args, "partial"),
        panels(args.size("direction", 0)),
        entities(args.size("vectors", 0)),
        users(args.number("users")),
        rows(tangents.rows),
        chunk_rows(args.number("chunk_rows")),
        chunks((rows + chunk_rows - 1) / chunk_rows),
        tiles((entities + kTile - 1) / kTile),
        first(network.width[0]),
        size(args.size("vectors", 1)),
        linear(args.size("partners", 1)),
        embedded(size - linear),
        dense(direction.rows - entities * size),
        head(first ? (2 * embedded + 1) * first + linear : 0),
        tail(dense - head),
        penalty(args.number("penalty")),
        dense_penalty(args.number("dense_penalty")) {}

  CF_INLINE Strip dense_of(Panels vector, Place at) const { return vector[at].from(entities * size); }
  CF_INLINE Strip head_of(Place at, int64_t entity) const {
    return heads[at].from(entity * (first + linear));
  }
  CF_INLINE int64_t end_of(int64_t tile) const { return least(entities, (tile + 1) * kTile); }
  CF_INLINE int bias_start() const { return 2 * embedded * first; }
};

}  // namespace cfrec::CFREC_LEVEL
