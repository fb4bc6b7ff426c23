// The paper's searches over summed influence. scores is [users][k], best first, −∞ past a user's last.
#pragma once

#include "core/answer.h"

namespace cfrec::CFREC_LEVEL {

struct GreedySearch {
  static constexpr Occupancy kOccupancy{.teams = 32, .groups = 1};
  // The largest gain of each segment is kept, so that a step does not read the whole of a long history.
  static constexpr int kSegment = 512;

  Answers answers;
  const float *scores, *influence;
  const int64_t *begin, *length, *start;
  int k;
  bool iterative;

  explicit GreedySearch(const Arguments& args)
      : answers(args),
        scores(args.pointer<float>("scores")),
        influence(args.pointer<float>("influence")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        start(args.pointer<int64_t>("start")),
        k(args.size("scores", 1)),
        iterative(args.number("iterative")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    int count;
    float *estimate, *segment_best, *gain, *open;
    int32_t* chosen;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int count) const {
    return {count,
            scratch.take(k),
            scratch.take(count / kSegment + 1),
            scratch.take(count),
            scratch.take(count),
            scratch.take<int32_t>(count)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t user) const {
    const float* own = influence + start[user] * k;
    int items = 0;
    while (items < k && scores[user * k + items] > -kInfinity) ++items;
    if (items < 2) return answers.put(team, user, kNoCandidates);
    if (work.count == 0) return answers.put(team, user, kNoHistory);
    const int entries = items * work.count;
    const auto finite_entries = [&](int r) CF_LAMBDA { return read_up_to(own, r, entries) * 0.f; };
    if (!is_finite(sum(team, entries, finite_entries))) return answers.put(team, user, kFailed);
    answers.put(team, user, kNone);
    answers.mark_removable(team, work.open, begin[user], work.count);
    if (iterative) {
      iterative_greedy(team, work, user, own, items);
    } else {
      greedy(team, work, user, own, items);
    }
  }

 private:
  // 4.3.1 (FIA): take what most raises the old item, until any other passes it.
  CF_INLINE void greedy(Team team, const Work& work, int64_t user, const float* own, int items) const {
    copy(team, work.estimate, scores + user * k, items);
    set_gains(team, work, [&](int j) CF_LAMBDA { return own[j]; });
    for (int size = 1; size <= answers.size_limit(work.count); ++size) {
      const Best taken = take_best(team, work, size);
      if (!(taken.value > 0.f)) return;
      each(team, items,
           [&](int c) CF_LAMBDA { work.estimate[c] -= own[int64_t(c) * work.count + taken.position]; });
      const Best leader = arg_max(team, items, [&](int c) CF_LAMBDA {
        return before(c, items, load(work.estimate + c), -kInfinity);
      });
      if (leader.position > 0)
        return answers.put(team, user, kFound, work.chosen, size, leader.position,
                           leader.value - work.estimate[0]);
    }
  }

  // 4.3.2 (ACCENT): close the gap to each runner-up in turn. The smallest set wins, then the largest lead.
  CF_INLINE void iterative_greedy(Team team, const Work& work, int64_t user, const float* own,
                                  int items) const {
    int limit = answers.size_limit(work.count);
    float best_lead = 0.f;
    for (int c = 1; c < items; ++c) {
      const float* rival = own + int64_t(c) * work.count;
      float lead = scores[user * k + c] - scores[user * k];
      set_gains(team, work, [&](int j) CF_LAMBDA { return own[j] - rival[j]; });
      const float reach =
          sum(team, work.count, [&](int j) CF_LAMBDA { return larger(load(work.gain + j), Lanes{}); });
      if (lead + 1.001f * reach <= 0.f) continue;
      for (int size = 1; size <= limit; ++size) {
        const Best taken = take_best(team, work, size);
        if (!(taken.value > 0.f)) break;
        lead += taken.value;
        if (lead + 1.001f * (limit - size) * taken.value < 0.f) break;  // later gains are no larger
        if (lead <= 0.f) continue;
        if (size < limit || lead > best_lead) {
          answers.put(team, user, kFound, work.chosen, size, c, lead);
          limit = size, best_lead = lead;
        }
        break;
      }
    }
  }

  template <class Gain>
  CF_INLINE void set_gains(Team team, const Work& work, Gain gain) const {
    fill(team, work.gain, work.count, 0.f);
    each(team, work.count, [&](int j) CF_LAMBDA { work.gain[j] = work.open[j] * gain(j); });
    if (work.count > kSegment)
      each_group(team, segments(work), [&](int segment) CF_LAMBDA { refresh(work, segment); });
  }

  CF_INLINE static int segments(const Work& work) { return (work.count + kSegment - 1) / kSegment; }

  CF_INLINE static void refresh(const Work& work, int segment) {
    Lanes top{};
    for (int j = segment * kSegment; j < least((segment + 1) * kSegment, work.count); j += kLanes)
      top = larger(top, load(work.gain + j));
    put_once(work.segment_best + segment, lane_max(top));
  }

  // Makes the open interaction with the largest gain the size-th of the set.
  CF_INLINE Best take_best(Team team, const Work& work, int size) const {
    const int all = segments(work);
    const int segment = all == 1 ? 0 : arg_max(team, all, [&](int s) CF_LAMBDA {
                                         return before(s, all, load(work.segment_best + s));
                                       }).position;
    const int first = segment * kSegment;
    Best best = arg_max(team, least(int(kSegment), work.count - first),
                        [&](int j) CF_LAMBDA { return load(work.gain + first + j); });
    best.position += first;
    once(team, [&]() CF_LAMBDA { work.gain[best.position] = 0.f, work.chosen[size - 1] = best.position; });
    if (all > 1) each_group(team, 1, [&](int) CF_LAMBDA { refresh(work, segment); });
    return best;
  }
};

}  // namespace cfrec::CFREC_LEVEL
