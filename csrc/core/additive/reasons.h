// Reasons of a dense item-item model, which reads each row of a history once for the whole list.
#pragma once

#include "core/additive/slots.h"
#include "core/reasons.h"

namespace cfrec::CFREC_LEVEL {

struct ItemReasons {
  static constexpr Occupancy kOccupancy{.teams = 16, .groups = 2};
  static constexpr int kAhead = 4;  // rows of W whose entries are on their way from memory

  ItemScorer model;
  Named named;
  Stakes stakes;
  float rounding;

  explicit ItemReasons(const Arguments& args)
      : model(args), named(args), stakes(args), rounding(args.number("rounding")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    float *x, *open, *pull, *after, *score;
    Matrix falls;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int count) const {
    return {scratch.take(count),           scratch.take(count),       scratch.take(count),
            scratch.take(stakes.capacity), scratch.take(model.items), scratch.matrix(named.n, count)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t user) const {
    const Ascending own = model.history(user);
    const int32_t* pool = stakes.pool_of(user);
    const int items = stakes.pool_size(user), n = least(named.n, items);
    const float *x = work.x, *d = model.diagonal, *score = work.score;
    model.read_inputs(team, user, work.x);
    model.add_up(team, {nullptr, work.score, nullptr, model.items}, user, x, true, 0);
    named.mark_removable(team, work.open, model.begin[user], own.count);
    // x_h · (P·x)_h, whose sum is xᵀPx
    each(team, own.count,
         [&](int h) CF_LAMBDA { work.pull[h] = d ? x[h] * d[own.at[h]] * (x[h] - score[own.at[h]]) : 0.f; });
    const float leverage = sum_each(team, own.count, [&](int h) CF_LAMBDA { return work.pull[h]; });
    // Without a set whose pulls add up to `pull`, and whose part of x has that square under P.
    const auto update = [&](float pull, float square) CF_LAMBDA {
      return RankTwo::of(leverage, leverage - pull, leverage - 2.f * pull + square);
    };

    each(team, own.count, [&](int h) CF_LAMBDA {
      if (const int later = h + kAhead; later < own.count && work.open[later] > 0.f) {
        for (int c = 0; c < n; ++c) prefetch(row(own.at[later]) + pool[c]);
      }
      if (work.open[h] == 0.f) return;
      const RankTwo alone = d ? update(work.pull[h], x[h] * x[h] * d[own.at[h]]) : RankTwo{};
      for (int c = 0; c < n; ++c) {
        const int j = pool[c];
        const float term = x[h] * row(own.at[h])[j];
        work.falls[c][h] = d ? score[j] - alone.residual(score[j], score[j] - term, d[j]) : term;
      }
    });

    for (int item = 0; item < n; ++item) {
      const int count = named.choose(team, user, item, work.falls[item], work.open, own.count);
      if (count == 0 || count == own.count || items <= named.n) continue;
      const int32_t* set = named.of(user, item);
      float pull = 0.f, square = 0.f;
      for (int a = 0; d && a < count; ++a) {
        const int h = set[a], j = own.at[h];
        float others = 0.f;  // P = (I − W)·diag(d)
        for (int b = 0; b < count; ++b) others += x[set[b]] * row(own.at[set[b]])[j];
        pull += work.pull[h], square += x[h] * d[j] * (x[h] - others);
      }
      const RankTwo together = update(pull, square);
      each(team, items, [&](int c) CF_LAMBDA {
        const int j = pool[c];
        float left = score[j];
        for (int a = 0; a < count; ++a) left -= x[set[a]] * row(own.at[set[a]])[j];
        work.after[c] = d ? together.residual(score[j], left, d[j]) : left;
      });
      const float lead = Goal::push_out(items, item, n).bar(work.after) - work.after[item];
      const float largest = most(fabsf(score[pool[0]]), fabsf(work.after[item]));
      stakes.put(team, user, item, work.after, items, lead - rounding * largest);
    }
  }

 private:
  CF_INLINE const float* row(int item) const { return model.weights + int64_t(item) * model.items; }
};

}  // namespace cfrec::CFREC_LEVEL
