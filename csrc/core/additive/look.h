// What an item-item model gives its users, with or without some of their interactions.
#pragma once

#include "core/additive/slots.h"

namespace cfrec::CFREC_LEVEL {

// Each user's k best items, the scores of some named ones, and the rank of the first of those.
struct ItemLook {
  static constexpr Occupancy kOccupancy{.teams = 16, .groups = 2};
  // Subtracting rows leaves another rounding than adding the rest. Leaders this close are added up afresh.
  static constexpr float kClose = 2e-5f;
  static constexpr int kFewNamed = 2;

  ItemScorer model;
  const int64_t *removed_begin, *removed_length, *named_begin, *named_length;
  const int32_t *removed, *named;
  int32_t* top_items;
  float *top_scores, *named_scores;
  int64_t* ranks;
  int k;

  explicit ItemLook(const Arguments& args)
      : model(args),
        removed_begin(args.pointer<int64_t>("removed_begin")),
        removed_length(args.pointer<int64_t>("removed_length")),
        named_begin(args.pointer<int64_t>("named_begin")),
        named_length(args.pointer<int64_t>("named_length")),
        removed(args.pointer<int32_t>("removed")),
        named(args.pointer<int32_t>("named")),
        top_items(args.pointer<int32_t>("top_items")),
        top_scores(args.pointer<float>("top_scores")),
        named_scores(args.pointer<float>("named_scores")),
        ranks(args.pointer<int64_t>("ranks")),
        k(args.size("top_items", 1)) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    float *x, *kept;
    Peaks peaks;
    Slots slots;
    float* whole;  // the scores with nothing removed
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int count) const {
    return {scratch.take(count), scratch.take(count), Peaks::plan(scratch),
            model.plan_slots(scratch, count, k), scratch.take(model.offsets ? 0 : model.items)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t user) const {
    const Ascending own = model.history(user);
    const int gone = removed_length ? removed_length[user] : 0, asked = named_length ? named_length[user] : 0;
    const int64_t first_named = asked ? named_begin[user] : 0;
    model.read_inputs(team, user, work.x);
    copy(team, work.kept, work.x, own.count);
    each(team, gone, [&](int i) CF_LAMBDA {
      if (const int h = removed[removed_begin[user] + i]; h < own.count) work.kept[h] = 0.f;
    });
    if (k == 0 && !ranks && asked <= kFewNamed && !(gone && model.diagonal)) {
      return each(team, asked, [&](int i) CF_LAMBDA {
        named_scores[first_named + i] = one_score(work, user, named[first_named + i], gone);
      });
    }

    const Slots slots = model.laid_out(work.slots, user, k);
    for (bool subtracts = gone && !model.offsets;; subtracts = false) {
      model.add_up(team, slots, user, subtracts ? work.x : work.kept, subtracts || !gone, k);
      const float close = subtracts ? kClose * subtract(team, work, slots, own) : -1.f;
      if (gone && model.diagonal) fit_again(team, work, slots, own);
      model.make_offers(team, slots, user);
      if (ranks && asked) put_rank(team, slots, user, named[first_named]);
      if (put_top(team, slots, work.peaks, user, close)) break;
    }
    each(team, asked, [&](int i) CF_LAMBDA {
      const int slot = slots.find(named[first_named + i]);
      named_scores[first_named + i] = slot < 0 ? 0.f : slots.score[slot];
    });
  }

 private:
  CF_INLINE float one_score(const Work& work, int64_t user, int item, bool shortened) const {
    if (model.sums.data && !shortened) return model.sums[model.sums_row[user]][item];
    const Ascending own = model.history(user);
    float total = 0.f;
    for (int h = 0; h < own.count; ++h) total += work.kept[h] * model.weight(own.at[h], item);
    return total;
  }

  // Gives the largest magnitude of a score before.
  CF_INLINE float subtract(Team team, const Work& work, const Slots& slots, Ascending own) const {
    each_lanes(team, model.items, [&](int j) CF_LAMBDA { store(work.whole + j, load(slots.score + j)); });
    for (int h = 0; h < own.count; ++h) {
      if (work.kept[h] != work.x[h]) model.add_row(team, slots, slots.score, own.at[h], -work.x[h]);
    }
    return arg_max(team, model.items,
                   [&](int j) CF_LAMBDA { return before(j, model.items, magnitude(load(work.whole + j))); })
        .value;
  }

  CF_INLINE void fit_again(Team team, const Work& work, const Slots& slots, Ascending own) const {
    const float* d = model.diagonal;
    const auto product = [&](const float* left, const float* x, const float* scores) CF_LAMBDA {
      return sum_each(team, own.count,
                      [&](int h) CF_LAMBDA { return left[h] * d[own.at[h]] * (x[h] - scores[own.at[h]]); });
    };
    const RankTwo update =
        RankTwo::of(product(work.x, work.x, work.whole), product(work.kept, work.x, work.whole),
                    product(work.kept, work.kept, slots.score));
    // The offers are free until they are made, and hold the scores of the history meanwhile.
    each(team, own.count, [&](int h) CF_LAMBDA {
      const int j = own.at[h];
      slots.offer[j] =
          work.kept[h] - update.residual(work.x[h] - work.whole[j], work.kept[h] - slots.score[j], d[j]);
    });
    each_lanes(team, model.items, [&](int j) CF_LAMBDA {
      store(slots.score + j, update.residual(load(work.whole + j), load(slots.score + j), load(d + j)));
    });
    each(team, own.count, [&](int h) CF_LAMBDA { slots.score[own.at[h]] = slots.offer[own.at[h]]; });
  }

  // False if two of the k + 1 best are within `close`.
  CF_INLINE bool put_top(Team team, const Slots& slots, const Peaks& peaks, int64_t user, float close) const {
    if (k > 0) peaks.survey(team, slots);
    float last = kInfinity;
    for (int place = 0; place < k + (k > 0 && close >= 0.f); ++place) {
      const Best best = last > -kInfinity ? peaks.best(team) : Best{last, 0};
      if (last - best.value <= close) return false;
      last = best.value;
      once(team, [&]() CF_LAMBDA {
        if (place == k) return;
        top_items[user * k + place] = last > -kInfinity ? slots.item_in(best.position) : -1;
        top_scores[user * k + place] = last, slots.offer[best.position] = -kInfinity;
      });
      if (last > -kInfinity) peaks.renew(team, slots, best.position);
    }
    return true;
  }

  // Counts as though all candidates scored 0, and corrects that for those with a slot.
  CF_INLINE void put_rank(Team team, const Slots& slots, int64_t user, int item) const {
    const Allowed open = model.allowed(user);
    const Ascending own = model.history(user);
    const int slot = slots.find(item);
    const float score = slot < 0 ? 0.f : slots.score[slot];
    const auto ahead = [&](Lanes scores, Lanes items) CF_LAMBDA {
      return scores > score    ? splat(1.f)
             : scores == score ? (items < float(item) ? splat(1.f) : Lanes{})
                               : Lanes{};
    };
    const float moved = sum(team, slots.count, [&](int r) CF_LAMBDA {
      const Lanes offer = load(slots.offer + r), items = slots.items_in(r);
      return offer > -kInfinity ? ahead(offer, items) - ahead(Lanes{}, items) : Lanes{};
    });
    const int bound = score < 0.f ? model.items : score == 0.f ? item : 0;
    const float had = sum_each(
        team, own.count, [&](int h) CF_LAMBDA { return float(own.at[h] < bound && open.has(own.at[h])); });
    const bool listed = open.has(item) && own.place_of(item) < 0;
    once(team, [&]() CF_LAMBDA { ranks[user] = listed ? 1 + open.below(bound) + int(moved) - int(had) : 0; });
  }
};

// For each user a block [k][history]: how far each item's score falls without each interaction alone.
struct ItemInfluence {
  static constexpr Occupancy kOccupancy{.teams = 16, .groups = 2};

  ItemScorer model;
  const int32_t* asked;
  const int64_t* start;
  float* influence;
  int k;

  explicit ItemInfluence(const Arguments& args)
      : model(args),
        asked(args.pointer<int32_t>("items")),
        start(args.pointer<int64_t>("start")),
        influence(args.pointer<float>("influence")),
        k(args.size("items", 1)) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    float *x, *score;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int count) const {
    return {scratch.take(count), scratch.take(model.diagonal ? model.items : 0)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t user) const {
    const Ascending own = model.history(user);
    const float *x = work.x, *d = model.diagonal, *score = work.score;
    const auto pull = [&](int h) CF_LAMBDA { return x[h] * d[own.at[h]] * (x[h] - score[own.at[h]]); };
    model.read_inputs(team, user, work.x);
    if (d) model.add_up(team, {nullptr, work.score, nullptr, model.items}, user, x, true, 0);
    const float leverage = d ? sum_each(team, own.count, pull) : 0.f;
    for (int c = 0; c < k; ++c) {
      const int j = most(asked[user * k + c], 0), place = d ? own.place_of(j) : -1;
      float* falls = influence + start[user] * k + int64_t(c) * own.count;
      each(team, own.count, [&](int h) CF_LAMBDA {
        falls[h] = x[h] * model.weight(own.at[h], j);
        if (!d) return;
        const float before = place < 0 ? 0.f : x[place], after = place == h ? 0.f : before;
        const RankTwo update =
            RankTwo::of(leverage, leverage - pull(h), leverage - 2.f * pull(h) + x[h] * x[h] * d[own.at[h]]);
        falls[h] = score[j] - after + update.residual(before - score[j], after - score[j] + falls[h], d[j]);
      });
    }
  }
};

}  // namespace cfrec::CFREC_LEVEL
