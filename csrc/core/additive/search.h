// The search on an item-item model. Without a set R, the lead of a rival j over the item t is
//   score[j] − score[t] + Σ over h in R of (effect[h][t] − effect[h][j]),   effect[h][j] = x[h]·W[h][j]
// so the smallest set for one rival takes the largest gains, and the least over all rivals is smallest of
// all. If EASE is fitted again, the numerator of each score (see RankTwo) still adds up, with
//   effect[h][j] = (1 − xᵀPx)·x[h]·W[h][j] + x[h]·(Px)[h]·score[j]
// and the denominators are all but equal. A set has to win by a margin, and a proof allows for what is lost.
#pragma once

#include "core/additive/cover.h"
#include "core/additive/slots.h"
#include "core/answer.h"

namespace cfrec::CFREC_LEVEL {

struct ItemSearch {
  static constexpr Occupancy kOccupancy{.teams = 16, .groups = 1};
  static constexpr int kNever = 1 << 30;
  // For a target: room for the items from outside the pool that turn out to beat it, and how many join at
  // once.
  static constexpr int kOutsiders = 192, kJoining = 16;

  ItemScorer model;
  Answers answers;
  const int32_t *pool, *focus;
  const float* depth;  // [2][items]: how far each column of W reaches below zero, and from zero either way
  uint8_t* proved;     // that no smaller set exists, or none at all
  int width, need;     // so many items have to pass the focus
  bool targeted;       // or else the focus has to pass all
  int subsets;         // that a cover tries, after its greedy searches
  float rounding, bend, largest_diagonal;

  explicit ItemSearch(const Arguments& args)
      : model(args),
        answers(args),
        pool(args.pointer<int32_t>("pool")),
        focus(args.pointer<int32_t>("focus")),
        depth(args.pointer<float>("depth")),
        proved(args.pointer<uint8_t>("proved")),
        width(args.size("pool", 1)),
        need(args.number("need")),
        targeted(args.number("targeted")),
        subsets(args.number("subsets")),
        rounding(args.number("rounding")),
        bend(args.number("bend")),
        largest_diagonal(args.number("largest_diagonal")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  CF_ANYWHERE bool covers() const { return targeted || need > 1; }
  CF_ANYWHERE int most_leads() const { return covers() * width + targeted * kOutsiders; }

  struct Work {
    int count;
    float *x, *open, *pull, *of_focus, *gain;
    int32_t *chosen, *best;
    Cover cover;
    Slots slots;
    float* after;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int count) const {
    return {count,
            scratch.take(count),
            scratch.take(count),
            scratch.take(count),
            scratch.take(count),
            scratch.take(count),
            scratch.take<int32_t>(count),
            scratch.take<int32_t>(count),
            Cover::plan(scratch, most_leads(), covers() * count),
            model.plan_slots(scratch, count, need + 1),
            scratch.take(targeted * model.room(count, need + 1))};
  }

  struct Column {
    float score, scale;  // rounding errors go by the scale
  };
  struct User : Work {
    int64_t index;
    float keep = 1.f;   // 1 − xᵀPx
    float doubt = 0.f;  // how far the denominators can move a lead
    Column focused{};
    int size = 0;      // of the best set
    int at_least = 1;  // no set is smaller
    int needed = 1;    // no smaller set clears the margin
    bool provable = true;
    bool stopped = false;  // by the size limit
  };

  CF_FUNCTION void run(Team team, const Work& work, int64_t index) const {
    User user{work, index};
    once(team, [&]() CF_LAMBDA { proved[index] = false; });
    if (pool[index * width + need] < 0) return answers.put(team, index, kNoCandidates);
    if (user.count == 0) return answers.put(team, index, kNoHistory);
    prepare(team, user);
    if (!is_finite(user.focused.scale) || !(user.keep > 0.f)) return answers.put(team, index, kFailed);
    if (covers()) cover(team, user);
    if (!targeted) count_rivals(team, user);
    if (!user.provable) user.at_least = 1;
    const int limit = answers.size_limit(user.count);
    const bool found = user.size > 0 && user.size <= limit, impossible = user.at_least >= user.count;
    once(team, [&]() CF_LAMBDA { proved[index] = found ? user.size <= user.at_least : impossible; });
    const bool stopped = (user.stopped || user.size > limit) && !impossible && limit < user.count - 1;
    answers.put(team, index, found ? kFound : stopped ? kAtLimit : kNone, user.best, found ? user.size : 0);
  }

 private:
  CF_INLINE void prepare(Team team, User& user) const {
    const Ascending own = model.history(user.index);
    const Slots& slots = user.slots = model.laid_out(user.slots, user.index, need + 1);
    model.read_inputs(team, user.index, user.x);
    answers.mark_removable(team, user.open, model.begin[user.index], user.count);
    model.add_up(team, slots, user.index, user.x, true, need + 1);
    fill(team, user.pull, user.count, 0.f);
    if (model.diagonal) {
      each(team, user.count, [&](int h) CF_LAMBDA {
        user.pull[h] = user.x[h] * model.diagonal[own.at[h]] * (user.x[h] - slots.score[own.at[h]]);
      });
      user.keep -= sum(team, user.count, [&](int h) CF_LAMBDA { return load(user.pull + h); });
    }
    user.focused = effects(team, user, focus[user.index], user.of_focus);
    reopen(team, user);
    if (model.diagonal) user.doubt = bound_denominators(team, user);
    if (!is_finite(user.doubt)) user.doubt = 0.f, user.provable = false;
  }

  // Up to a common factor of at least `keep`, a numerator N is divided by 1 + d·score²/keep −
  // d·N²/(keep·factor). That decides only between numerators near the focus's, whose range the sum of its
  // effects bounds.
  CF_INLINE float bound_denominators(Team team, const User& user) const {
    const float rise = sum_positive(team, user, user.of_focus), range = most(rise, rise - user.focused.score);
    const float score = most(user.focused.scale, arg_max(team, user.slots.count, [&](int r) CF_LAMBDA {
                                                   const Lanes offer = load(user.slots.offer + r);
                                                   return offer > -kInfinity ? magnitude(offer) : Lanes{};
                                                 }).value);
    const float near = 1.2f * range / user.keep;
    const float share = largest_diagonal * most(score * score / user.keep, 1.1f * near * near);
    return share < 0.09f ? 2.2f * range * share : kInfinity;
  }

  CF_INLINE void reopen(Team team, const User& user) const {
    model.make_offers(team, user.slots, user.index);
    user.slots.withdraw(team, focus[user.index]);
  }

  CF_FUNCTION Column effects(Team team, const User& user, int item, float* to) const {
    const int32_t* had = model.history(user.index).at;
    fill(team, to, user.count, 0.f);
    each(team, user.count, [&](int h) CF_LAMBDA { to[h] = user.x[h] * model.weight(had[h], item); });
    const float score = sum(team, user.count, [&](int h) CF_LAMBDA { return load(to + h); });
    const float mass = sum(team, user.count, [&](int h) CF_LAMBDA { return magnitude(load(to + h)); });
    each_lanes(team, user.count, [&](int h) CF_LAMBDA {
      store(to + h, user.keep * load(to + h) + score * load(user.pull + h));
    });
    return {score, most(most(score, -score), mass / 4)};
  }

  struct Lead {
    int rival;
    float value;  // with nothing removed, less the margin
    float slack;  // by which the true lead may exceed that
  };

  // gain ← what each removal adds to the lead that has to rise.
  CF_INLINE Lead gains(Team team, const User& user, int rival, float* gain) const {
    const Column other = effects(team, user, rival, gain);
    const float scale = most(other.scale, user.focused.scale);
    const float top = most(most(other.score, -other.score), most(user.focused.score, -user.focused.score));
    const float sign = targeted ? -1.f : 1.f;
    each_lanes(team, user.count,
               [&](int h) CF_LAMBDA { store(gain + h, sign * (load(user.of_focus + h) - load(gain + h))); });
    const float gap = sum(team, user.count, [&](int h) CF_LAMBDA { return load(gain + h); });
    each_lanes(team, user.count,
               [&](int h) CF_LAMBDA { store(gain + h, load(gain + h) * load(user.open + h)); });
    const float margin = scale * rounding + bend * largest_diagonal * top * top * top / user.keep;
    return {rival, -gap - margin, 2 * margin + user.doubt};
  }

  CF_INLINE static float sum_positive(Team team, const User& user, const float* values) {
    return sum(team, user.count, [&](int h) CF_LAMBDA { return positive_part(load(values + h)); });
  }

  // Moves the largest of `user.gain` to that place in `user.chosen`.
  CF_INLINE static float take_largest(Team team, const User& user, int place) {
    const Best best = arg_max(team, user.count, [&](int h) CF_LAMBDA { return load(user.gain + h); });
    once(team, [&]() CF_LAMBDA { user.gain[best.position] = 0.f, user.chosen[place] = best.position; });
    return most(best.value, 0.f);
  }

  // Of the sets that lift a lead above zero: the smallest that clears the margin, and a bound on all.
  struct Sizes {
    int sure, at_least;
  };

  // limit + 1 stands for more. The whole history never does, since it leaves all scores at 0.
  CF_FUNCTION Sizes fewest(Team team, const User& user, Lead lead, int limit) const {
    const float reach = lead.value + sum_positive(team, user, user.gain);
    if (!(reach + lead.slack > 0.f)) return {kNever, kNever};
    int size = 0, at_least = kNever;
    for (;; ++size) {
      if (lead.value > 0.f) return {size, least(size, at_least)};
      if (lead.value + lead.slack > 0.f && at_least == kNever && may_lead(user, lead.rival, size, false))
        at_least = size;
      const float gain = size < limit ? take_largest(team, user, size) : 0.f;
      if (!(gain > 0.f)) break;
      if (!(lead.value + lead.slack + (limit - size) * gain > 0.f)) {
        ++size;
        break;
      }
      lead.value += gain;
    }
    if (reach > 0.f || may_lead(user, lead.rival, size, true)) at_least = least(at_least, limit + 1);
    return {reach > 0.f ? limit + 1 : kNever, at_least};
  }

  // Tells a lead within rounding from a tie, in float64. It is without the first `size` of `user.chosen`, and
  // perhaps the `rest` that still have a gain.
  CF_INLINE bool may_lead(const User& user, int rival, int size, bool rest) const {
    if (model.diagonal) return true;
    const int32_t* had = model.history(user.index).at;
    double lead = 0.0;
    for (int i = -size; i < user.count; ++i) {
      const int h = i < 0 ? user.chosen[i + size] : i;
      if (i >= 0 && rest && user.gain[h] > 0.f) continue;
      const double gain =
          user.x[h] * (double(model.weight(had[h], rival)) - model.weight(had[h], focus[user.index]));
      lead += i < 0 ? -gain : gain;
    }
    return (targeted ? -lead : lead) > 1e-12 * user.focused.scale;
  }

  CF_INLINE static void keep_set(Team team, User& user, const int32_t* set, int size) {
    each(team, size, [&](int i) CF_LAMBDA { user.best[i] = set[i]; });
    user.size = size;
  }

  // No removal of `size` lets an item pass whose score + by_score·|score| + by_depth·depth is below `bar`.
  struct Screen {
    float bar, by_score, by_depth;
    const float* depth;

    template <class Number>
    CF_INLINE Number room(Number score, Number size_of_score, Number its_depth) const {
      return score + by_score * size_of_score + by_depth * its_depth - bar;
    }
  };

  CF_FUNCTION Screen screen(Team team, const User& user, int size, int limit) const {
    const auto largest = [&](const float* values, float sign) CF_LAMBDA {
      return arg_max(team, user.count,
                     [&](int h) CF_LAMBDA {
                       return larger(sign * load(values + h), -load(values + h)) * load(user.open + h);
                     })
          .value;
    };
    each_lanes(team, user.count,
               [&](int h) CF_LAMBDA { store(user.gain + h, load(user.of_focus + h) * load(user.open + h)); });
    float fall = size > limit ? sum_positive(team, user, user.gain) : 0.f;
    for (int i = 0; size <= limit && i < size; ++i) fall += take_largest(team, user, i);
    const float steps =
        least<float>(size, sum(team, user.count, [&](int h) CF_LAMBDA { return load(user.open + h); }));
    return {user.focused.score - fall - user.doubt - 1e-4f * user.focused.scale,
            steps * largest(user.pull, 1.f), steps * user.keep * largest(user.x, 1.f),
            depth + (largest(user.x, -1.f) > 0.f) * model.items};
  }

  // Goes through all rivals that a set of `horizon` might let pass. For the first item, that is the search.
  // For a list it is a proof: a smaller set would have to let `need` of them pass, each on its own.
  CF_INLINE void count_rivals(Team team, User& user) const {
    const Slots& slots = user.slots;
    int horizon = user.size ? user.size - 1 : user.count - 1, passed = 0, doubtful = kNever;
    int limit = covers() && !user.size ? 0 : least(horizon, answers.size_limit(user.count));
    if (covers()) reopen(team, user);
    Screen bound{};
    uint32_t waiting = 0;
    // The pool goes first, since it soon draws the horizon in. Then come the slots, a few lanes at a time.
    for (int place = 0, first = -kLanes, screened = 0; horizon > 0;) {
      if (screened != horizon) bound = screen(team, user, screened = horizon, limit);
      int slot = -1;
      if (place < width) {
        const int item = pool[user.index * width + place++];
        if (item < 0 || (slot = slots.find(item)) < 0) continue;
      } else {
        while (!waiting && (first += kLanes) < slots.count) waiting = screened_lanes(slots, bound, first);
        if (!waiting) break;
        slot = first + lowest_bit(waiting), waiting &= waiting - 1;
      }
      const float offer = slots.offer[slot];
      const int rival = slots.item_in(slot);
      if (!(offer > -kInfinity && bound.room(offer, most(offer, -offer), bound.depth[rival]) > 0.f)) continue;
      slots.withdraw(team, rival);
      Lead lead = gains(team, user, rival, user.gain);
      // The first item is ahead of all, however this sum of it rounds.
      if (!covers()) lead.value = least(lead.value, 0.f);
      const Sizes sizes = fewest(team, user, lead, limit);
      if (covers()) {
        if ((passed += sizes.at_least <= horizon) == need) return;
        continue;
      }
      doubtful = least(doubtful, sizes.at_least);
      if (sizes.sure > horizon) continue;
      if (sizes.sure <= limit) keep_set(team, user, user.chosen, sizes.sure);
      user.stopped = true, horizon = limit = sizes.sure - 1;
    }
    user.at_least = most(1, least(horizon + 1, doubtful));
  }

  CF_INLINE uint32_t screened_lanes(const Slots& slots, const Screen& bound, int first) const {
    const Lanes offer = load(slots.offer + first);
    const Lanes depths =
        !slots.hashed && first + kLanes <= slots.count
            ? load(bound.depth + first)
            : per_lane([&](int lane) CF_LAMBDA {
                return bound.depth[most(slots.item_in(least(first + lane, slots.count - 1)), 0)];
              });
    return lanes_above(offer > -kInfinity ? bound.room(offer, magnitude(offer), depths) : Lanes{}, Lanes{});
  }

  // Gives the cover this rival's lead, and tells whether the best set so far meets it.
  CF_FUNCTION bool add_lead(Team team, User& user, int rival) const {
    Cover& cover = user.cover;
    float* gain = cover.gains[cover.leads];
    const Lead lead = gains(team, user, rival, gain);
    user.slots.withdraw(team, rival);
    copy(team, user.gain, gain, whole_lanes(user.count));
    const Sizes sizes = fewest(team, user, lead, targeted ? answers.size_limit(user.count) : 0);
    if (targeted)
      user.at_least = most(user.at_least, sizes.at_least), user.needed = most(user.needed, sizes.sure);
    if (sizes.sure == kNever) return false;
    const float rate =
        arg_max(team, user.count, [&](int h) CF_LAMBDA { return magnitude(load(gain + h)); }).value;
    once(team, [&]() CF_LAMBDA {
      cover.start[cover.leads] = lead.value, cover.rate[cover.leads] = most(rate, 1e-30f);
    });
    ++cover.leads;
    return lead.value + sum_each(team, user.size, [&](int i) CF_LAMBDA { return gain[user.best[i]]; }) > 0.f;
  }

  CF_INLINE void cover(Team team, User& user) const {
    Cover& cover = user.cover;
    for (int place = 0; place < width; ++place) {
      const int item = pool[user.index * width + place];
      if (item >= 0 && item != focus[user.index]) add_lead(team, user, item);
    }
    // Exchanges may bring a set that is somewhat too large within the limit.
    const int limit = answers.size_limit(user.count), reach = least(user.count - 1, limit + limit / 2 + 1);
    do {
      user.size = 0, user.stopped = user.needed > limit && user.needed != kNever;
      cover.need = targeted ? cover.leads : need;
      if (user.needed > limit || cover.leads < cover.need) return;
      for (int in_steps = 0; in_steps < 2 && user.size != user.needed; ++in_steps) {
        const bool found = cover.search(team, user.open, reach, in_steps);
        user.stopped |= !found && cover.size == reach;
        if (found && (!user.size || cover.size < user.size)) keep_set(team, user, cover.set, cover.size);
      }
      for (int budget = subsets; user.size != user.needed;) {
        if (!cover.enumerate(team, user.open, user.size ? user.size - 1 : limit, budget)) break;
        keep_set(team, user, cover.set, cover.size);
      }
    } while (targeted && user.size && user.size <= limit && outsiders_join(team, user));
  }

  // Whether any item from outside the cover beats the target without the best set.
  CF_INLINE bool outsiders_join(Team team, User& user) const {
    const Slots& slots = user.slots;
    const int32_t* had = model.history(user.index).at;
    const float left =
        1.f - sum_each(team, user.size, [&](int i) CF_LAMBDA { return user.pull[user.best[i]]; });
    each_lanes(team, slots.count, [&](int r) CF_LAMBDA {
      const Lanes offer = load(slots.offer + r);
      store(user.after + r, offer > -kInfinity ? left * offer : offer);
    });
    for (int i = 0; i < user.size; ++i) {
      const int h = user.best[i];
      if (user.x[h] != 0.f) model.add_row(team, slots, user.after, had[h], -user.keep * user.x[h]);
    }
    int joined = 0;
    for (; joined < kJoining && user.cover.leads < most_leads(); ++joined) {
      const Best best = slots.best(team, user.after);
      if (!(best.value > -kInfinity) || add_lead(team, user, slots.item_in(best.position))) break;
      once(team, [&]() CF_LAMBDA { user.after[best.position] = -kInfinity; });
    }
    return joined > 0;
  }
};

}  // namespace cfrec::CFREC_LEVEL
