// Two products over a whole batch of users.
#pragma once

#include "core/additive/model.h"
#include "core/pack.h"

namespace cfrec::CFREC_LEVEL {

// sums ← X·W for a dense W. A task takes many users through a few columns, which stay in cache.
struct ItemSums {
  static constexpr Occupancy kOccupancy{.teams = 8, .groups = 4};
  static constexpr int kUsers = Team::kSerial ? 2048 : 64, kColumns = 4 * kLanes;

  ItemModel model;
  Matrix sums;
  int64_t users;

  explicit ItemSums(const Arguments& args)
      : model(args),
        sums{args.pointer<float>("sums"), int(args.size("sums", 1))},
        users(args.size("sums", 0)) {}

  CF_ANYWHERE int64_t chunks() const { return (users + kUsers - 1) / kUsers; }
  Queue queue(const Arguments&) const { return {chunks() * ((model.items + kColumns - 1) / kColumns)}; }

  struct Work {};
  CF_ANYWHERE Work plan(Scratch&, int) const { return {}; }

  CF_FUNCTION void run(Team team, const Work&, int64_t task) const {
    const int64_t first_user = task % chunks() * kUsers;
    const int first = task / chunks() * kColumns;
    // The last task steps back instead of reading past the rows, and stores only what is its own.
    const int start = least(first, model.items - kColumns);
    const float* columns = model.weights + start;
    each_group(team, least<int64_t>(kUsers, users - first_user), [&](int u) CF_LAMBDA {
      const int64_t user = first_user + u, end = model.begin[user] + model.length[user];
      auto total = Pack<4>::all(0.f);
      for (int64_t row = model.begin[user]; row < end; ++row)
        total.add(model.input(row), Pack<4>::read(columns + int64_t(model.had[row]) * model.items));
      if (start == first) return total.write(sums[user] + first);
      // Into the padding at the end of the row, from where they move down.
      float* spare = sums[user] + sums.stride - kColumns;
      total.write(spare);
      each(team.own_group(), model.items - first,
           [&](int j) CF_LAMBDA { sums[user][first + j] = spare[first - start + j]; });
    });
  }
};

// gram[i][j] ← Σ x[u][i]·x[u][j] for j ≥ i, in float64. The rest stays as it is.
struct ItemGram {
  static constexpr Occupancy kOccupancy{.teams = 32, .groups = 1};

  const int64_t *begin, *length, *user_end;
  const int32_t *users, *source, *had;
  const float* x;
  double* gram;
  int64_t items;

  explicit ItemGram(const Arguments& args)
      : begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        user_end(args.pointer<int64_t>("user_end")),
        users(args.pointer<int32_t>("users")),
        source(args.pointer<int32_t>("source")),
        had(args.pointer<int32_t>("had")),
        x(args.pointer<float>("x")),
        gram(args.pointer<double>("gram")),
        items(args.size("gram", 0)) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {};
  CF_ANYWHERE Work plan(Scratch&, int) const { return {}; }

  CF_FUNCTION void run(Team team, const Work&, int64_t item) const {
    double* row = gram + item * items;
    for (int64_t i = begin[item]; i < begin[item] + length[item]; ++i) {
      const int64_t own = source[i];
      const double value = x[own];
      each(team, user_end[users[i]] - own, [&](int h) CF_LAMBDA { row[had[own + h]] += value * x[own + h]; });
    }
  }
};

}  // namespace cfrec::CFREC_LEVEL
